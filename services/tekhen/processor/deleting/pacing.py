"""How many of its events deletion may have under way."""

import time

_MOST_AT_ONCE = 8
_ONE_MORE_AFTER_S = 1.0


def events_at_once(began_s: float) -> int:
    """One at a time disturbs other requests least. A busy partition creates faster than that removes."""
    return min(1 + int((time.monotonic() - began_s) / _ONE_MORE_AFTER_S), _MOST_AT_ONCE)
