"""Notices that a clock was ahead and has been set back, and gets the partition's timers going again."""

import asyncio
import logging
from itertools import islice

from tekhen.api.times import format_time
from tekhen.deployment.schedules import next_occurrence_ms
from tekhen.formats import limits
from tekhen.formats.events import ClockCorrected, TimerReset
from tekhen.formats.fold import crons
from tekhen.formats.fold.tree import is_ahead
from tekhen.log.clock import Clock
from tekhen.processor.inbox import Inbox
from tekhen.store.partition import PartitionStore

logger = logging.getLogger(__name__)

_CHECK_S = 4.0
# It may be the lower time that is wrong, so that has to hold for this many checks.
_CHECKS_TO_BELIEVE = 6
_AT_ONCE = 256


class ClockWatch:
    def __init__(self, store: PartitionStore, inbox: Inbox, clock: Clock) -> None:
        self._store = store
        self._inbox = inbox
        self._clock = clock

    async def serve(self) -> None:
        checks = 0
        while True:
            await asyncio.sleep(_CHECK_S)
            ahead_us = self._time_ahead_us()
            checks = 0 if ahead_us is None else checks + 1
            if checks == 1 and ahead_us is not None:
                self._warn(
                    "has stored the time %s, but this node's clock says %s. One clock is or was wrong",
                    format_time(ahead_us),
                    format_time(self._clock.now_ms() * 1000),
                )
            elif checks and checks % _CHECKS_TO_BELIEVE == 0:
                await self._correct()

    def _time_ahead_us(self) -> int | None:
        latest_us = self._store.state().partition.latest_us
        if is_ahead(latest_us, self._clock.now_ms()):
            return latest_us
        return next((reset.set_us for reset in self._resets(1)), None)

    async def _correct(self) -> None:
        has_corrected = (await self._inbox.insist(ClockCorrected())).succeeded
        count = 0
        # One goes first, since all are refused if it is this node's clock that is behind the log's.
        while resets := self._resets(_AT_ONCE if count else 1):
            verdicts = await asyncio.gather(*map(self._inbox.insist, resets))
            if not (accepted := sum(verdict.succeeded for verdict in verdicts)):
                break
            count += accepted
        if has_corrected or count:
            self._warn(
                "goes on from the corrected clock. Timers that were set too late and start anew: %d", count
            )

    def _resets(self, most: int) -> list[TimerReset]:
        now_ms = self._clock.now_ms()
        timers = self._store.timers_set_after((now_ms + limits.CLOCK_SLACK_MS) * 1000)
        return [self._reset(target, set_us, now_ms) for set_us, target in islice(timers, most)]

    def _reset(self, target_id: str, set_us: int, now_ms: int) -> TimerReset:
        driver = self._store.execution(target_id)
        if driver is None or driver.kind != "cron":
            return TimerReset(target_id, set_us)
        schedule = crons.entry_of(self._store.state(), driver).schedule
        next_ms = next_occurrence_ms(schedule, now_ms)
        if next_ms is not None and next_ms * 1000 == driver.fired_us:  # The wrong clock has fired it already.
            next_ms = next_occurrence_ms(schedule, next_ms)
        return TimerReset(target_id, set_us, next_ms, now_ms)

    def _warn(self, message: str, *arguments: object) -> None:
        number = self._store.number
        logger.warning(f"Partition %d {message}", number, *arguments, extra={"partition": number})
