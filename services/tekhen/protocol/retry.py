"""Repeating a call until the log answers it."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from tekhen.protocol.errors import Unavailable

T = TypeVar("T")

_FIRST_PAUSE_S = 0.05
_LONGEST_PAUSE_S = 1.0


async def until_answered(call: Callable[[], Awaitable[T]]) -> T:
    pause_s = _FIRST_PAUSE_S
    while True:
        try:
            return await call()
        except Unavailable:
            await asyncio.sleep(pause_s)
            pause_s = min(pause_s * 2, _LONGEST_PAUSE_S)
