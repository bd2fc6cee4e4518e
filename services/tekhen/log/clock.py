"""The wall clock that a node stamps records and sets timers by."""

import time


class Clock:
    def now_ms(self) -> int:
        return time.time_ns() // 1_000_000
