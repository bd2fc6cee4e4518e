"""Runs erasures over the whole cluster, one at a time. The owner of one partition does it for all.

1. Each partition waits until its deleted rows are gone, and notes that an erasure has begun.
2. The log closes its segments.
3. Each partition takes two snapshots, and trims all that came before them.
4. The log frees what was trimmed, and each inbox gets `Erased`.
5. Every node that folds that purges its files.

An erasure that has begun is due at once, so the next owner repeats one that was cut short.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable, Coroutine, Iterable
from functools import partial
from typing import Literal

from tekhen.api.times import format_time
from tekhen.formats import envelopes
from tekhen.formats.events import Erased, ErasureBegun
from tekhen.log.streams import Log
from tekhen.protocol import erasures
from tekhen.protocol.erasures import outcome_of
from tekhen.protocol.errors import StorageError, Unavailable
from tekhen.protocol.owners import Owners
from tekhen.protocol.queries import Compact, ErasureOutcome, PurgeFiles, TakeErasureStep

logger = logging.getLogger(__name__)

_FILLER = envelopes.encode(ErasureBegun(0))  # No partition accepts it.
_KEPT_OUTCOMES = 1000
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 60.0, 3600.0


class ErasureCoordinator:
    def __init__(self, log: Log, owners: Owners, tasks: asyncio.TaskGroup) -> None:
        self._log = log
        self._owners = owners
        self._tasks = tasks
        self._newest: asyncio.Task[ErasureOutcome] | None = None
        self._is_newest_waiting = False
        self._was_asked_for = False  # the one that waits
        self._by_request: dict[str, asyncio.Task[ErasureOutcome]] = {}
        self._pause_s = self._paused_until_s = 0.0

    async def compact(self, query: Compact) -> ErasureOutcome | None:
        if query.request_id is None:
            if (self._newest is None or self._newest.done()) and time.monotonic() >= self._paused_until_s:
                self._next()
            return None
        if query.request_id not in self._by_request:
            self._by_request[query.request_id], self._was_asked_for = self._next(), True
            if len(self._by_request) > _KEPT_OUTCOMES:
                del self._by_request[next(iter(self._by_request))]
        erasure = self._by_request[query.request_id]
        await asyncio.wait([erasure], timeout=erasures.ANSWER_AFTER_S)
        return erasure.result() if erasure.done() and not erasure.cancelled() else None

    def _next(self) -> asyncio.Task[ErasureOutcome]:
        """One that has yet to begin, and so covers all that has been deleted by now."""
        if self._newest is None or not self._is_newest_waiting:
            self._newest, self._is_newest_waiting = self._tasks.create_task(self._after(self._newest)), True
        return self._newest

    async def _after(self, earlier: asyncio.Task[ErasureOutcome] | None) -> ErasureOutcome:
        if earlier is not None:
            await asyncio.wait([earlier])
        was_asked_for, self._was_asked_for, self._is_newest_waiting = self._was_asked_for, False, False
        outcome = await _Erasure(self._log, self._owners).run(was_asked_for=was_asked_for)
        if outcome.warning:
            logger.warning("%s", outcome.warning)
        if problems := outcome.problems:
            self._pause_s = min(max(self._pause_s * 2, _FIRST_PAUSE_S), _LONGEST_PAUSE_S)
            logger.warning("An erasure is incomplete: %s", "; ".join(problems))
        else:
            self._pause_s = 0
            logger.info("Erased all that had been deleted")
        self._paused_until_s = time.monotonic() + self._pause_s
        return outcome


class _Erasure:
    """A partition that fails drops out, and the others go on."""

    def __init__(self, log: Log, owners: Owners) -> None:
        self._log = log
        self._owners = owners
        self._id = secrets.token_hex(8)
        self._began_us = log.clock.now_ms() * 1000
        self._problems: dict[str, list[int]] = {}  # with the partitions that have each

    async def run(self, *, was_asked_for: bool) -> ErasureOutcome:
        log, warning, repeat_since_us = self._log, None, 0
        begun = await self._on_each(range(log.partitions), partial(self._step, "begin"))
        # Otherwise nobody would repeat an erasure that dies while the log's settings are changed.
        if erasures.COORDINATOR not in begun:
            return ErasureOutcome(self._described())
        try:
            left_open = await log.eraser.close_segments(_FILLER)
            trimmed = await self._on_each(begun, partial(self._step, "trim"))
            await log.eraser.free_trimmed()
        except (Unavailable, StorageError) as error:
            return ErasureOutcome((*self._described(), str(error)))
        if left_open and (was_asked_for or any(each.had_requests for each in begun.values())):
            repeat_us = (log.clock.now_ms() + left_open.close_within_ms) * 1000
            repeat_since_us = repeat_us - erasures.DUE_AFTER_US
            warning = (
                "What was erased can no longer be read, but stays on the brokers' disks until another "
                f"erasure, which is due at {format_time(repeat_us)}. The cause: {left_open.reason}"
            )

        async def finish(number: int) -> ErasureOutcome:
            return await self._finish(number, Erased(begun[number].through, self._began_us, repeat_since_us))

        await self._on_each(trimmed, finish)
        return ErasureOutcome(self._described(), warning)

    async def _step(self, step: Literal["begin", "trim"], number: int) -> ErasureOutcome:
        return await outcome_of(partial(self._owners.ask, number, TakeErasureStep(self._id, step)))

    async def _finish(self, number: int, erased: Erased) -> ErasureOutcome:
        async def append() -> ErasureOutcome:
            await self._log.inbox(number).append(envelopes.encode(erased))
            return ErasureOutcome()

        async def ask_holders() -> ErasureOutcome | None:
            answers = await self._owners.ask_processors(number, PurgeFiles(erased.through))
            return None if None in answers else ErasureOutcome()

        appended = await outcome_of(append)
        return appended if appended.problems else await outcome_of(ask_holders)

    async def _on_each(
        self, numbers: Iterable[int], work: Callable[[int], Coroutine[None, None, ErasureOutcome]]
    ) -> dict[int, ErasureOutcome]:
        """The outcomes of those that had no problem."""
        async with asyncio.TaskGroup() as tasks:
            outcomes = {number: tasks.create_task(work(number)) for number in numbers}
        for number, outcome in outcomes.items():
            for problem in outcome.result().problems:
                self._problems.setdefault(problem, []).append(number)
        return {number: each.result() for number, each in outcomes.items() if not each.result().problems}

    def _described(self) -> tuple[str, ...]:
        return tuple(
            f"partition{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}: {problem}"
            for problem, numbers in self._problems.items()
        )
