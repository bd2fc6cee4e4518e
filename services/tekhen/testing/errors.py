"""What the test engine raises."""

from tekhen.client import Failed, Thrown

__all__ = ["Failed", "Refused", "Stuck", "Thrown"]


class Refused(Exception):
    """The engine refused what the test asked for."""


class Stuck(Exception):
    """What the test waits for cannot come, or did not in time."""
