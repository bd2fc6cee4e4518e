"""Any number of deadlines on one timer. Most are cancelled in time, and then cost two dict operations."""

import asyncio
import math
import time
from collections.abc import Callable

Callback = Callable[[], None]

_SHORTEST_WAIT_S = 0.001  # The event loop counts whole milliseconds.


class Deadlines:
    def __init__(self, run: Callable[[Callback], None] = lambda callback: callback()) -> None:
        self._run = run
        self._due_s: dict[Callback, float] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._timer_s = math.inf

    def call_within(self, delay_s: float, callback: Callback) -> None:
        """An earlier deadline for the same callback stays."""
        due_s = time.monotonic() + delay_s
        if due_s < self._due_s.get(callback, math.inf):
            self._due_s[callback] = due_s
            if due_s < self._timer_s:
                self._set_timer(due_s)

    def cancel(self, callback: Callback) -> None:
        self._due_s.pop(callback, None)

    def clear(self) -> None:
        self._due_s.clear()
        if self._timer is not None:
            self._timer.cancel()
        self._timer, self._timer_s = None, math.inf

    def _set_timer(self, due_s: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        wait_s = max(due_s - time.monotonic(), _SHORTEST_WAIT_S)
        self._timer, self._timer_s = asyncio.get_running_loop().call_later(wait_s, self._run_due), due_s

    def _run_due(self) -> None:
        now_s = time.monotonic()
        due = [callback for callback, due_s in self._due_s.items() if due_s <= now_s]
        for callback in due:
            del self._due_s[callback]
        self._timer, self._timer_s = None, math.inf
        if self._due_s:
            self._set_timer(min(self._due_s.values()))
        for callback in due:
            self._run(callback)
