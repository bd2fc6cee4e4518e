"""Drives the jobs that this partition coordinates.

One record creates a job, and all else follows from its row. No partition acts before all have listed, so a
job never meets its own effects.
"""

import asyncio
import time
from itertools import islice

from tekhen.formats.events import JobReported
from tekhen.formats.fold.jobs import progress
from tekhen.formats.jobs import Job, Tally
from tekhen.formats.tables import JOBS
from tekhen.processor.context import PartitionContext
from tekhen.processor.jobs.pacing import RateLimit, rest
from tekhen.protocol.errors import Unavailable
from tekhen.protocol.owners import Owners
from tekhen.protocol.queries import AdvanceJob, ListJobs

_REPORT_EVERY_S = 0.25
_LOOK_EVERY_S = 0.05
_RETRY_S = 0.5


class JobCoordinator:
    def __init__(self, context: PartitionContext, owners: Owners) -> None:
        self._context = context
        self._store = context.store
        self._owners = owners
        self._driven: set[str] = set()
        self._advancing = 0  # parts, over all jobs

    def read(self, job_id: str) -> Job | None:
        return self._store.get(JOBS, JOBS.key(job_id))

    def newest(self, query: ListJobs) -> list[Job]:
        start = None if query.before_id is None else JOBS.key(query.before_id)
        rows = (
            row for key, row in self._store.rocks.scan(JOBS.key(""), start, backwards=True) if key != start
        )
        return list(map(JOBS.decode, islice(rows, query.length)))

    def follow_all(self) -> None:
        for _, row in self._store.rocks.scan(JOBS.key("")):
            self.follow(JOBS.decode(row))

    def follow(self, job: Job) -> None:
        if job.finished_us is not None:
            self._driven.discard(job.id)
        elif job.id not in self._driven:
            self._driven.add(job.id)
            limit = RateLimit(job.spec.per_second, is_resumed=job.total.matched is not None)
            # A task each, so that a partition without an owner holds up no other.
            for partition in range(self._owners.partitions):
                self._context.tasks.create_task(self._drive(job.id, partition, limit))

    async def _drive(self, job_id: str, partition: int, limit: RateLimit) -> None:
        tally, report_due_s = Tally(), 0.0
        self._advancing += 1
        while (job := self.read(job_id)) and job.finished_us is None:
            reported = job.parts.get(partition, Tally())
            if reported.is_closed:
                break
            tally = max(tally, reported, key=progress)
            is_in_new_phase = progress(tally)[:2] != progress(reported)[:2]
            if is_in_new_phase or (tally != reported and time.monotonic() >= report_due_s):
                await self._context.proposals.append_with_retry(JobReported(job_id, partition, tally))
                report_due_s = time.monotonic() + _REPORT_EVERY_S
            elif (query := _next_step(job, tally, limit)) is None:
                await asyncio.sleep(limit.wait_s if 0 < limit.wait_s < _LOOK_EVERY_S else _LOOK_EVERY_S)
            else:
                tally = max(tally, await self._advance(partition, query), key=progress)
        self._advancing -= 1

    async def _advance(self, partition: int, query: AdvanceJob) -> Tally:
        began_s = time.monotonic()
        try:
            tally = await self._owners.ask(partition, query)
        except Unavailable:
            await asyncio.sleep(_RETRY_S)
            return Tally()
        if query.step != "list" and not tally.is_closed:  # A listing takes its own rests.
            await rest(began_s, self._advancing)
        return tally


def _next_step(job: Job, tally: Tally, limit: RateLimit) -> AdvanceJob | None:
    """None if it has to wait."""
    if job.is_stopped or tally.handled == tally.matched:
        return AdvanceJob(job.id, job.spec, job.created_us, "close")
    if tally.matched is None:
        return AdvanceJob(job.id, job.spec, job.created_us, "list")
    if job.total.matched is None or limit.wait_s > 0:
        return None
    return AdvanceJob(job.id, job.spec, job.created_us, "act", limit.take(tally.matched - tally.handled))
