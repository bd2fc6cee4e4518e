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
        self._is_awake = asyncio.Event()
        self.call_within = self._deadlines.call_within

    def wake(self) -> None:
        self._is_awake.set()

    def call_soon(self, callback: Callback) -> None:
        """A callback that is already pending runs once."""
        self._pending[callback] = None
        self._is_awake.set()

    def cancel(self, callback: Callback) -> None:
        self._pending.pop(callback, None)
        self._deadlines.cancel(callback)

    async def wait(self) -> None:
        """Always lets other tasks run, so that a busy loop starves nothing."""
        if self._is_awake.is_set():
            await asyncio.sleep(0)
        else:
            await self._is_awake.wait()
        self._is_awake.clear()

    def run_pending(self) -> None:
        """Also those that are asked for meanwhile."""
        while self._pending:
            self._pending.popitem(last=False)[0]()

    def close(self) -> None:
        self._pending.clear()
        self._deadlines.clear()
