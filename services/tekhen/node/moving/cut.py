"""Finds where every inbox partition and `control` ended at one moment.

Ends that are merely asked for together are no such moment. One partition could show the reply to a request
that another has yet to get, or the end of an activity whose answer to a stub is missing. But ends only grow,
so if two looks in a row agree, that is how they all were in between.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from tekhen.node.holding import LONGEST_HOLD_S
from tekhen.protocol.errors import StorageError

Ends = TypeVar("Ends")

_WITHOUT_HOLD_S = 0.5
_HOLDS = 20

_BETWEEN_HOLDS_S = 1.0


async def find_cut(look: Callable[[], Awaitable[Ends]], hold: Callable[[bool], Awaitable[None]]) -> Ends:
    """A busy app is asked to `hold` its appends. The result is right whether or not it does."""
    if (ends := await _standstill(look, _WITHOUT_HOLD_S)) is not None:
        return ends
    for _ in range(_HOLDS):
        await hold(True)
        try:
            if (ends := await _standstill(look, LONGEST_HOLD_S)) is not None:
                return ends
        finally:
            await hold(False)
        await asyncio.sleep(_BETWEEN_HOLDS_S)
    raise StorageError(
        "the inbox never stood still, although the nodes were asked to hold their appends. Run the backup "
        "closer to the brokers, or when the app is calmer"
    )


async def _standstill(look: Callable[[], Awaitable[Ends]], within_s: float) -> Ends | None:
    before = await look()
    deadline = time.monotonic() + within_s
    while (after := await look()) != before:
        if time.monotonic() > deadline:
            return None
        before = after
    return after
