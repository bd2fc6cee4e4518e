"""Shares the event loop between long work and the requests that it must not delay."""

import asyncio
import time
from collections.abc import Callable

_SHORTEST_PAUSE_S = 0.002
_LONGEST_TURN_S = 0.05


class Turns:
    """All who take turns here have about half of the loop's time together, however busy it is."""

    def __init__(self, must_pause: Callable[[], bool]) -> None:
        """Without `must_pause`, a turn follows the last at once."""
        self._must_pause = must_pause
        self._lock = asyncio.Lock()
        self._next_s = 0.0

    async def take(self, step: Callable[[], bool | None]) -> None:
        """Runs `step`, and again while it returns True, for as long as other work has made this turn late."""
        asked_s = time.perf_counter()
        async with self._lock:
            due_s = max(asked_s, self._next_s)
            await asyncio.sleep(due_s - time.perf_counter())
            began_s = time.perf_counter()
            until_s = began_s + min(began_s - due_s, _LONGEST_TURN_S)
            while step() and time.perf_counter() < until_s:
                pass
            self._next_s = time.perf_counter()
            if (took_s := self._next_s - began_s) >= _SHORTEST_PAUSE_S and self._must_pause():
                self._next_s += took_s
