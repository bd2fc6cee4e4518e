"""Cancellation that is neither lost nor cuts a clean-up short."""

import asyncio
from collections.abc import Awaitable
from typing import Any, TypeVar
from weakref import WeakSet

T = TypeVar("T")

_cancelled: WeakSet[asyncio.Task[Any]] = WeakSet()


def cancel_once(task: asyncio.Task[Any]) -> None:
    """A second cancellation would cut its clean-up short.

    `Task.cancelling` cannot tell: it also counts a timeout that has just expired inside the task.
    """
    if task not in _cancelled:
        _cancelled.add(task)
        task.cancel()


async def gather(*work: Awaitable[T]) -> list[T]:
    """`asyncio.gather` lets an error replace a cancellation, and a loop that retries would then go on."""
    task = asyncio.current_task()
    assert task is not None
    cancellations = task.cancelling()
    try:
        return await asyncio.gather(*work)
    except Exception:
        if task.cancelling() > cancellations:
            raise asyncio.CancelledError from None
        raise


async def wait_despite_cancellation(work: asyncio.Future[Any]) -> None:
    """A cancellation is raised once the work has ended."""
    cancellation = None
    while not work.done():
        try:
            await asyncio.wait([work])
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation is not None:
        raise cancellation
