"""Waiting on a `SimpleQueue`, which is several times quicker than a `Queue`."""

from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TypeVar

T = TypeVar("T")


def get_within(queue: SimpleQueue[T], timeout_s: float | None) -> T:
    """For a queue's only reader. Raises Empty.

    In Python 3.11, `get` waits for ever if its time runs out while it takes the lock of an empty queue.
    Asking without a timeout first takes that lock.
    """
    if timeout_s is not None:
        with suppress(Empty):
            return queue.get_nowait()
    return queue.get(timeout=timeout_s)
