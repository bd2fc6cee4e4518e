"""Appends an event for each timer that falls due."""

from tekhen.formats.events import TimerFired, Verdict
from tekhen.processor.context import PartitionContext

_AT_ONCE = 256
# Waits run on the monotonic clock, so a wall clock that jumps is noticed only after one.
_LONGEST_WAIT_S = 10.0
# Every cancelled deadline leaves a deleted key in the future, so a scan looks no further ahead than this.
_HORIZON_US = 5_000_000


class Timers:
    def __init__(self, context: PartitionContext) -> None:
        self._context = context
        self._earliest_us = 0  # No timer lies before this, so a scan can skip the deleted ones.
        self._is_firing = False

    def note(self, due_us: int) -> None:
        if due_us < self._earliest_us:
            self._earliest_us = due_us
            self._run_in_ms(self._ms_until(due_us))

    def notice_clock(self) -> None:
        self._context.scheduler.call_soon(self.run)

    def run(self) -> None:
        if self._is_firing:
            return
        if due := self._due(self._context.clock.now_ms() * 1000):
            self._is_firing = True
            self._context.proposals.add_all([TimerFired(target) for target in due], self._after_firing)
        else:
            self._run_in_ms(self._ms_until(self._earliest_us))

    def _after_firing(self, verdicts: list[Verdict]) -> None:
        self._is_firing = False
        self._run_in_ms(
            min((verdict.shortfall_ms for verdict in verdicts if verdict.shortfall_ms), default=0)
        )

    def _ms_until(self, time_us: int) -> int:
        return (time_us + 999) // 1000 - self._context.clock.now_ms()  # The log stamps whole milliseconds.

    def _run_in_ms(self, wait_ms: int) -> None:
        if wait_ms > 0:
            self._context.scheduler.call_within(min(wait_ms / 1000, _LONGEST_WAIT_S), self.run)
        else:
            self._context.scheduler.call_soon(self.run)

    def _due(self, now_us: int) -> list[str]:
        horizon_us = now_us + _HORIZON_US
        if self._earliest_us >= horizon_us:  # The clock was set back.
            return []
        timers = self._context.store.timers(self._earliest_us, horizon_us)
        self._earliest_us = horizon_us
        due: list[str] = []
        for due_us, target in timers:
            self._earliest_us = min(self._earliest_us, due_us)
            if due_us > now_us or len(due) == _AT_ONCE:
                break
            due.append(target)
        return due
