"""The scope that owns a node's resources and tasks."""

import asyncio
import logging
from collections.abc import AsyncIterator, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from tekhen.scheduling.cancelling import cancel_once

logger = logging.getLogger(__name__)

_SLOW_STOP_S = 10.0


class Services(AsyncExitStack):
    """Everything stops in the reverse order of its start. A service that fails ends the whole scope."""

    def __init__(self, tasks: asyncio.TaskGroup) -> None:
        super().__init__()
        self._tasks = tasks
        self._started: list[asyncio.Task[None]] = []

    async def start(self, service: Coroutine[Any, Any, None]) -> None:
        task = self._tasks.create_task(service)
        self._started.append(task)
        self.push_async_callback(self._stop, task)
        await asyncio.sleep(0)

    async def _stop(self, task: asyncio.Task[None]) -> None:
        if not any(map(_has_failed, self._started)):  # Otherwise the group cancels them all.
            cancel_once(task)
        await asyncio.wait([task], timeout=_SLOW_STOP_S)
        if not task.done():
            logger.warning("Still waiting for a service to stop: %s", repr(task))
            await asyncio.wait([task])


def _has_failed(task: asyncio.Task[None]) -> bool:
    return task.done() and not task.cancelled() and task.exception() is not None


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
