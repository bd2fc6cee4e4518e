"""Cancelling a task that several callers may want to stop."""

import asyncio
from typing import Any
from weakref import WeakSet

_cancelled: WeakSet[asyncio.Task[Any]] = WeakSet()


def cancel_once(task: asyncio.Task[Any]) -> None:
    """A second cancellation would cut its clean-up short.

    `Task.cancelling` cannot tell: it also counts a timeout that has just expired inside the task.
    """
    if task not in _cancelled:
        _cancelled.add(task)
        task.cancel()
