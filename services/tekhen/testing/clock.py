"""A clock that moves only when it is told to."""

from tekhen.log.clock import Clock


class ManualClock(Clock):
    def __init__(self) -> None:
        self._now_ms = super().now_ms()

    def now_ms(self) -> int:
        return self._now_ms

    def move_to(self, time_ms: int) -> None:
        self._now_ms = max(self._now_ms, time_ms)
