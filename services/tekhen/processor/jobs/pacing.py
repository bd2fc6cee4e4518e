"""How fast a job may go."""

import asyncio
import time

from tekhen.formats import limits

# A job works for a fifth of the time at most, so most other requests meet none of it.
_REST_PER_WORK = 4
_LONGEST_REST_S = 0.25  # Longer work was mostly waiting.
_BATCHES_PER_SECOND = 20
_BATCH = 4  # A request may have to wait for one batch to be folded.


async def rest(began_s: float, sharers: int = 1) -> None:
    """After work that began then. `sharers` is how many such loops there are."""
    worked_s = time.monotonic() - began_s
    await asyncio.sleep(min(worked_s * ((_REST_PER_WORK + 1) * sharers - 1), _LONGEST_REST_S * sharers))


class RateLimit:
    """Shared by all partitions of a job. Time that goes unused is not saved up."""

    def __init__(self, per_second: float | None, *, is_resumed: bool) -> None:
        self._each_s = 0.0 if per_second is None else 1 / per_second
        wanted = _BATCH if per_second is None else int(per_second / _BATCHES_PER_SECOND)
        self._batch = max(1, min(wanted, _BATCH, limits.JOB_BATCH_IDS))
        self._next_s = time.monotonic() + is_resumed * self._batch * self._each_s

    @property
    def wait_s(self) -> float:
        return self._next_s - time.monotonic()

    def take(self, left: int) -> int:
        """How many may be acted on now. Call it once there is no wait."""
        count = min(self._batch, left)
        self._next_s = time.monotonic() + count * self._each_s
        return count
