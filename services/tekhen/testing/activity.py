"""`tekhen:activity` for stand-ins."""

from contextvars import ContextVar
from datetime import datetime, timedelta
from typing import Any

from tekhen.formats import limits
from tekhen.formats.events import Attempt
from tekhen.formats.values import When
from tekhen.testing.errors import Thrown
from tekhen.worker.facts import Facts, facts_of

__all__ = ["Permanent", "RetryAfter", "current"]

running_attempt: ContextVar[Attempt] = ContextVar("running_attempt")


def current() -> Facts:
    if (attempt := running_attempt.get(None)) is None:
        raise RuntimeError("current() works only in a function that stands in for an activity")
    return facts_of(attempt)


class Permanent(Thrown):
    """An error that is not retried."""

    def __init__(self, value: Any = None) -> None:
        super().__init__(value)


class RetryAfter(Thrown):
    """An error that is retried at that time, and spends no retry."""

    def __init__(self, when: timedelta | datetime, value: Any = None) -> None:
        super().__init__(value)
        is_duration = isinstance(when, timedelta)
        ms = round(1000 * (when.total_seconds() if isinstance(when, timedelta) else when.timestamp()))
        if not 0 <= ms <= limits.LATEST_TIME_MS:
            raise ValueError(f"{when} is negative, or later than the year 9999")
        self.when = When(in_ms=ms) if is_duration else When(at_ms=ms)
