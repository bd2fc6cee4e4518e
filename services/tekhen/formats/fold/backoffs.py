"""How long an activity waits before its next attempt."""

import hashlib

from tekhen.formats.catalog import Function

_LONGEST_BACKOFF_MS = 24 * 60 * 60 * 1000
# After this many, even a millisecond that grows by one percent is longer than any limit.
_GROWTHS = 3000
_DRAW_BYTES = 4


def wait_ms(function: Function, activity_id: str, failures: int) -> int:
    first_ms, longest_ms = function.retry_backoff_ms, function.retry_max_backoff_ms
    if longest_ms is None:
        longest_ms = max(first_ms, _LONGEST_BACKOFF_MS)
    full_ms = min(grown_ms(first_ms, function.retry_backoff_percent, failures), longest_ms)
    # Jitter only shortens, so waits that have reached the limit still differ, and none exceeds it.
    spread_ms = full_ms * function.retry_jitter_percent // 100
    return full_ms - (spread_ms * draw(activity_id, failures) >> 8 * _DRAW_BYTES)


def grown_ms(first_ms: int, percent: int, failures: int) -> int:
    growths = min(failures - 1, _GROWTHS)
    return int(first_ms * percent**growths // 100**growths)


def draw(activity_id: str, number: int) -> int:
    """Evenly spread, and the same on every node."""
    return int.from_bytes(
        hashlib.blake2b(f"{activity_id} {number}".encode(), digest_size=_DRAW_BYTES).digest()
    )
