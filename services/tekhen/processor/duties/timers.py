"""Appends an event for each timer that falls due."""

import asyncio
from contextlib import suppress

from tekhen.formats.events import TimerFired
from tekhen.log.clock import Clock
from tekhen.processor.inbox import Inbox
from tekhen.store.partition import PartitionStore

_AT_ONCE = 256
# Sleeps run on the monotonic clock, so a wall clock that jumps is noticed only on waking.
_LONGEST_SLEEP_S = 10.0
# Every cancelled deadline leaves a deleted key in the future, so a scan looks no further ahead than this.
_HORIZON_US = 5_000_000


class Timers:
    def __init__(self, store: PartitionStore, inbox: Inbox, clock: Clock) -> None:
        self._clock = clock
        self._store = store
        self._inbox = inbox
        self._earliest_us = 0  # No timer lies before this, so a scan can skip the deleted ones.
        self._moved_up = asyncio.Event()

    def note(self, due_us: int) -> None:
        if due_us < self._earliest_us:
            self._earliest_us = due_us
            self._moved_up.set()

    def wake(self) -> None:
        self._moved_up.set()

    async def serve(self) -> None:
        while True:
            self._moved_up.clear()
            now_us = self._clock.now_ms() * 1000  # The log stamps whole milliseconds.
            if due := self._due(now_us):
                verdicts = await asyncio.gather(*(self._inbox.insist(TimerFired(target)) for target in due))
                if shortfalls_ms := [verdict.shortfall_ms for verdict in verdicts if verdict.shortfall_ms]:
                    await self._sleep(min(shortfalls_ms) / 1000)
            else:
                await self._sleep((self._earliest_us - now_us + 999) // 1000 / 1000)

    def _due(self, now_us: int) -> list[str]:
        horizon_us = now_us + _HORIZON_US
        if self._earliest_us >= horizon_us:  # The clock was set back.
            return []
        timers = self._store.timers(self._earliest_us, horizon_us)
        self._earliest_us = horizon_us
        due: list[str] = []
        for due_us, target in timers:
            self._earliest_us = min(self._earliest_us, due_us)
            if due_us > now_us or len(due) == _AT_ONCE:
                break
            due.append(target)
        return due

    async def _sleep(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(min(seconds, _LONGEST_SLEEP_S)):
                await self._moved_up.wait()
