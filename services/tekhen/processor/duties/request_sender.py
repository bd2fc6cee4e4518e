"""Delivers one partition's requests to other trees, and appends their replies."""

import asyncio
from contextlib import nullcontext
from functools import partial
from weakref import WeakValueDictionary

from tekhen.formats import ids
from tekhen.formats.events import CronTakeoverRequested, Request, RequestAnswered, Verdict, VerdictCode
from tekhen.formats.fold import stubs
from tekhen.processor.duties.task_queue import TaskQueue
from tekhen.processor.proposals import Proposals
from tekhen.protocol.errors import Unavailable
from tekhen.protocol.owners import Owners
from tekhen.protocol.retry import until_answered


class RequestSender:
    def __init__(self, proposals: Proposals, owners: Owners) -> None:
        self._proposals = proposals
        self._owners = owners
        # A queue for each target partition, so that one without an owner holds up no other.
        self._queues = [TaskQueue() for _ in range(owners.partitions)]
        # Of two schedules with one id the first must win, even if it has to be repeated.
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def send(self, request: Request) -> None:
        queue = self._queues[ids.partition_of(request.id, len(self._queues))]
        queue.add((request.caller_id, request.caller_version), partial(self._deliver, request))

    async def serve(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for queue in self._queues:
                tasks.create_task(queue.serve())

    async def _deliver(self, request: Request) -> None:
        can_be_scheduled = ids.is_top_level_id(request.id)
        async with self._turns.setdefault(request.id, asyncio.Lock()) if can_be_scheduled else nullcontext():
            verdict = await until_answered(partial(self._ask, request))
        refusal = stubs.as_refusal(verdict)
        last_run_id = verdict.execution_id if isinstance(request, CronTakeoverRequested) else None
        await self._proposals.append_with_retry(
            RequestAnswered(request.caller_id, request.caller_version, refusal, last_run_id)
        )

    async def _ask(self, request: Request) -> Verdict:
        verdict = await self._owners.propose(request)
        if verdict.code is VerdictCode.EARLY:
            raise Unavailable(verdict.message)
        return verdict
