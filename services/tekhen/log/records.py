"""A record of a stream."""

from typing import NamedTuple


class Record(NamedTuple):
    offset: int
    time_ms: int  # when it was appended
    payload: bytes
