"""Looks through one partition at intervals for what is too old to keep."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import islice

from tekhen.config.settings import Gc, Retention
from tekhen.formats import actors, ids, limits
from tekhen.formats.audit import position_at
from tekhen.formats.events import (
    AuditExpired,
    CronHistoryTrimmed,
    JobExpired,
    TombstonesExpired,
    VerdictsExpired,
)
from tekhen.formats.fold import copies
from tekhen.formats.jobs import JobFilter
from tekhen.formats.tables import AUDIT, ENTRIES, EXECUTIONS, JOB_PARTS
from tekhen.processor.context import PartitionContext
from tekhen.processor.deleting.deleter import Deleter
from tekhen.processor.deleting.pacing import events_at_once
from tekhen.processor.deleting.removals import until_published
from tekhen.protocol import deleting
from tekhen.protocol.errors import Unavailable
from tekhen.protocol.owners import Owners
from tekhen.protocol.queries import DeleteTrees, ReadJob
from tekhen.scheduling.cancelling import gather
from tekhen.store import expiry_indexes

_OnPage = Callable[[list[bytes]], Awaitable[None]]

_VERDICTS_PER_EVENT = 64  # A name may hold an id of 4,096 characters.
_FIRST_WITHIN_S = 30  # An owner may not last for a long interval.


class Sweep:
    def __init__(self, context: PartitionContext, settings: Gc, deleter: Deleter, owners: Owners) -> None:
        self._context = context
        self._store = context.store
        self._append = context.proposals.append_with_retry
        self._settings = settings
        self._deleter = deleter
        self._owners = owners

    async def serve(self) -> None:
        interval_s = self._settings.interval.total_ms / 1000
        await asyncio.sleep(min(interval_s, _FIRST_WITHIN_S))
        while self._settings.enabled:
            with suppress(Unavailable):  # Another partition has no owner. The next sweep asks again.
                await self._sweep()
            await asyncio.sleep(interval_s)

    async def _sweep(self) -> None:
        now_us = self._context.clock.now_ms() * 1000
        await self._expire_tombstones(now_us)
        await self._expire_audit(now_us - self._settings.audit_max_age.total_ms * 1000)
        if (retention := self._settings.in_force("executions")) is None:
            return
        age_us = retention.max_age.total_ms * 1000
        await self._delete_old_trees(now_us - age_us)
        await self._trim_cron_histories(now_us - age_us)
        # These recognise late copies, as tombstones do, so they last at least as long.
        before_us = now_us - max(age_us, self._settings.tombstone_max_age.total_ms * 1000)
        await self._expire_verdicts(before_us)
        await self._expire_jobs(before_us)
        if retention.max_count and self._store.number == 0:
            await self._delete_excess_trees(retention)

    async def _for_each_page(self, index: bytes, through_us: int, length: int, act: _OnPage) -> None:
        """A page has what follows the time in an index's keys. It pauses after each `batch_size` of them."""
        start, below = index, index + max(0, through_us + 1).to_bytes(8)
        began_s, left_in_batch = time.monotonic(), self._settings.batch_size
        while True:
            self._store.indexes.catch_up()
            count = min(length * events_at_once(began_s), left_in_batch)
            keys = [key for key, _ in islice(self._store.rocks.scan(index, start, below=below), count)]
            if not keys:
                return
            names = [key[len(index) + 8 :] for key in keys]
            await gather(*(act(names[at : at + length]) for at in range(0, len(names), length)))
            start, left_in_batch = keys[-1] + b"\0", left_in_batch - len(keys)
            if not left_in_batch:
                left_in_batch = self._settings.batch_size
                await self._pause()

    async def _pause(self) -> None:
        """It lasts while removal is behind, as when an output topic is away."""
        await asyncio.sleep(self._settings.batch_delay.total_ms / 1000)
        while len(self._store.removals) > self._settings.batch_size:  # noqa: ASYNC110
            await asyncio.sleep(max(self._settings.batch_delay.total_ms, 25) / 1000)

    async def _expire_tombstones(self, now_us: int) -> None:
        async def expire(page: list[bytes]) -> None:
            found = [
                each for id_ in page if (each := self._store.tombstone(id_.decode())) and not each.has_rows
            ]
            if found:
                through_us = max(each.deleted_us for each in found)
                await self._append(TombstonesExpired(tuple(each.id for each in found), through_us))

        await self._for_each_page(expiry_indexes.TOMBSTONES_BY_EXPIRY, now_us, limits.EXPIRED_ROWS, expire)

    async def _expire_audit(self, before_us: int) -> None:
        while any(self._store.rocks.scan(AUDIT.key(""), below=AUDIT.key(position_at(before_us)))):
            await self._append(AuditExpired(before_us))
            await self._pause()

    async def _delete_old_trees(self, through_us: int) -> None:
        async def delete(page: list[bytes]) -> None:
            root_ids = tuple(each.decode() for each in page)
            await self._deleter.delete(
                DeleteTrees(root_ids, by_retention=True, unchanged_since_us=through_us, by=actors.RETENTION)
            )

        await self._for_each_page(expiry_indexes.FINISHED_TREES, through_us, deleting.TREES_PER_QUERY, delete)

    async def _delete_excess_trees(self, retention: Retention) -> None:
        """The count is of all partitions, so the first one applies it."""
        rule = deleting.Rule(
            JobFilter(states=deleting.FINISHED),
            keep=retention.max_count,
            by_retention=True,
            by=actors.RETENTION,
        )
        cursor: deleting.Cursor | None = deleting.Cursor()
        while cursor is not None:
            cursor = (await deleting.delete_batch(self._owners, rule, self._settings.batch_size, cursor)).next
            await self._pause()

    async def _trim_cron_histories(self, through_us: int) -> None:
        for driver_id in self._store.cron_drivers():
            while (version := self._last_old_version(driver_id, through_us)) is not None:
                await until_published(self._context)
                await self._append(CronHistoryTrimmed(driver_id, version))

    def _last_old_version(self, driver_id: str, through_us: int) -> int | None:
        """Of as many as one event removes. The first entry and the last stay."""
        driver, last = self._store.require(EXECUTIONS, EXECUTIONS.key(driver_id)), None
        for version in range(driver.trimmed_version + 1, driver.version)[: limits.EXPIRED_ROWS]:
            if self._store.require(ENTRIES, ENTRIES.numbered(driver_id, version)).at_us > through_us:
                break
            last = version
        return last

    async def _expire_verdicts(self, through_us: int) -> None:
        async def expire(page: list[bytes]) -> None:
            self._store.flush()  # The fold may scan each tree.
            await self._append(VerdictsExpired(tuple(map(copies.name_of, page)), through_us))

        await self._for_each_page(expiry_indexes.VERDICTS_BY_AGE, through_us, _VERDICTS_PER_EVENT, expire)

    async def _expire_jobs(self, through_us: int) -> None:
        """Every partition has a part of a finished job, also the one that has its row."""
        prefix = JOB_PARTS.key("")
        parts = (
            (key[len(prefix) :].decode(), JOB_PARTS.decode(row))
            for key, row in self._store.rocks.scan(prefix)
        )
        for job_id in [job_id for job_id, part in parts if part.listing_began_us <= through_us]:
            job = await self._owners.ask(ids.partition_of(job_id, self._owners.partitions), ReadJob(job_id))
            if job is None or (job.finished_us is not None and job.finished_us <= through_us):
                await self._append(JobExpired(job_id))
