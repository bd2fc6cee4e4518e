"""Instants as RFC 3339 text."""

import re
from datetime import UTC, datetime, timedelta

from tekhen.formats import limits

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LATEST_US = limits.LATEST_TIME_MS * 1000 + 999
# A "+" that is not percent-encoded in a query arrives as a space.
_RFC_3339 = re.compile(r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d)(?:\.(\d{1,9}))?(Z|[-+ ]\d\d:\d\d)", re.ASCII)


def format_time(at_us: int) -> str:
    """Always six fractional digits, so that the texts sort as the instants do."""
    moment = _EPOCH + timedelta(microseconds=min(at_us, _LATEST_US))
    return moment.isoformat(timespec="microseconds").replace("+00:00", "Z")


def parse_time_ns(text: str) -> int | None:
    """None if the text is not an RFC 3339 time."""
    parts = _RFC_3339.fullmatch(text.upper())
    if parts is None:
        return None
    whole, fraction, offset = parts.groups("")
    try:
        moment = datetime.fromisoformat(whole + offset.replace(" ", "+"))
    except ValueError:
        return None
    return (moment - _EPOCH) // timedelta(seconds=1) * 10**9 + int(fraction.ljust(9, "0"))
