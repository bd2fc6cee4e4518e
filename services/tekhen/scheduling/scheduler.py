"""The work that waits for one loop.

Whatever happens outside the loop only asks for a callback here. So every transition runs inside the loop, one
at a time, and an error in any of them ends the loop rather than being logged and lost.
"""

import asyncio
from collections import OrderedDict

from tekhen.scheduling.deadlines import Callback, Deadlines


class Scheduler:
    def __init__(self) -> None:
        self._pending: OrderedDict[Callback, None] = OrderedDict()
        self._deadlines = Deadlines(self.call_soon)
        self._is_woken = False
        self._sleep: asyncio.Future[None] | None = None
        self.call_within = self._deadlines.call_within

    def wake(self) -> None:
        """Asks for another turn of the loop."""
        self._is_woken = True
        if self._sleep is not None:
            self._end_sleep(self._sleep)

    def clear_wake(self) -> None:
        """This turn is about to do what the wakes so far have asked for."""
        self._is_woken = False

    def call_soon(self, callback: Callback) -> None:
        """A callback that is already pending runs once. If this turn runs it, no other turn follows."""
        self._pending[callback] = None
        if self._sleep is not None:
            self._end_sleep(self._sleep)

    def _end_sleep(self, sleep: asyncio.Future[None]) -> None:
        self._sleep = None
        if not sleep.cancelled():
            sleep.set_result(None)

    def cancel(self, callback: Callback) -> None:
        self._pending.pop(callback, None)
        self._deadlines.cancel(callback)

    async def wait(self) -> None:
        """Always lets other tasks run, so that a busy loop starves nothing."""
        if self._is_woken or self._pending:
            await asyncio.sleep(0)
        else:
            self._sleep = asyncio.Future()
            await self._sleep
        self._is_woken = False

    def run_pending(self) -> None:
        """Also those that are asked for meanwhile."""
        while self._pending:
            self._pending.popitem(last=False)[0]()

    def close(self) -> None:
        self._pending.clear()
        self._deadlines.clear()
