"""How an erasure is asked for. It outlasts a call between nodes, so each question is repeated."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from functools import partial

from tekhen.protocol.errors import StorageError, Unavailable
from tekhen.protocol.owners import Owners
from tekhen.protocol.queries import Compact, ErasureOutcome

COORDINATOR = 0  # the partition whose owner runs the erasures
# After the first deletion. It leaves half of the promised day for outages, and for segments to close.
DUE_AFTER_US = 12 * 3600 * 1_000_000
ANSWER_AFTER_S = 2.0  # with None, if the work goes on

_SILENCE_S = 30.0
_LONGEST_S = 4 * 3600.0
_RETRY_S = 0.25


async def compact(owners: Owners) -> ErasureOutcome:
    """Erases all that was deleted before the call."""
    return await outcome_of(partial(owners.ask, COORDINATOR, Compact(secrets.token_hex(8))))


async def outcome_of(ask: Callable[[], Awaitable[ErasureOutcome | None]]) -> ErasureOutcome:
    """Asks until there is one. A lasting failure to answer becomes its problem."""
    began_s = answered_s = time.monotonic()
    while time.monotonic() < began_s + _LONGEST_S:
        try:
            if outcome := await ask():
                return outcome
            answered_s = time.monotonic()
        except Unavailable as error:
            if time.monotonic() > answered_s + _SILENCE_S:
                return ErasureOutcome((str(error),))
            await asyncio.sleep(_RETRY_S)
        except StorageError as error:
            return ErasureOutcome((str(error),))
    return ErasureOutcome((f"it is still at work after {_LONGEST_S / 3600:.0f} hours",))
