"""The wall clock that a node stamps records and sets timers by."""

import time


class Clock:
    def __init__(self) -> None:
        self.ahead_ms = 0  # Only a test's engine skips time.

    def now_ms(self) -> int:
        return time.time_ns() // 1_000_000 + self.ahead_ms
