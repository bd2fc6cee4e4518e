"""A queue of small jobs, of which a bounded number run at once."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable

_AT_ONCE = 128


class TaskQueue:
    def __init__(self) -> None:
        self._queued: OrderedDict[Hashable, Callable[[], Awaitable[object]]] = OrderedDict()
        self._has_queued = asyncio.Event()
        self._room = asyncio.Semaphore(_AT_ONCE)

    def add(self, name: Hashable, job: Callable[[], Awaitable[object]]) -> None:
        """Does nothing if a job of this name is still waiting for its turn."""
        self._queued.setdefault(name, job)
        self._has_queued.set()

    async def serve(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                await self._has_queued.wait()
                while self._queued:
                    await self._room.acquire()
                    tasks.create_task(self._run(self._queued.popitem(last=False)[1]))
                self._has_queued.clear()

    async def _run(self, job: Callable[[], Awaitable[object]]) -> None:
        try:
            await job()
        finally:
            self._room.release()
