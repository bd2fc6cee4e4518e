"""The scope that owns a node's resources and tasks."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any


class Services(AsyncExitStack):
    """Everything stops in the reverse order of its start. A service that fails ends the whole scope."""

    def __init__(self, tasks: asyncio.TaskGroup) -> None:
        super().__init__()
        self._tasks = tasks

    async def start(self, service: Coroutine[Any, Any, None]) -> None:
        task = self._tasks.create_task(service)
        self.push_async_callback(_stop, task)
        await asyncio.sleep(0)


async def _stop(task: asyncio.Task[None]) -> None:
    if not task.cancelling():  # A second cancellation would cut its clean-up short.
        task.cancel()
    await asyncio.wait([task])


@asynccontextmanager
async def open_services() -> AsyncIterator[Services]:
    """Raises the first failure by itself, not in a group."""
    try:
        async with asyncio.TaskGroup() as tasks, Services(tasks) as services:
            yield services
    except BaseExceptionGroup as group:
        cause: BaseException = group
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        raise cause from cause.__cause__
