"""What the test engine raises."""

from typing import Any


class Thrown(Exception):
    """A function's `err`. A result raises it, and a Python activity raises it to throw that value."""

    def __init__(self, value: Any = None) -> None:
        super().__init__(value)
        self.value = value


class Failed(Exception):
    """An execution failure, such as `timed_out` or `cancelled`."""

    def __init__(self, kind: str, *causes: str | None) -> None:
        super().__init__(": ".join(filter(None, (kind, *causes))))
        self.kind = kind


class Refused(Exception):
    """The engine turned down what the test asked for."""


class Stuck(Exception):
    """What the test waits for cannot come, or did not in time."""
