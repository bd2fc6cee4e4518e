"""What goes into a repartitioning, and what comes out."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

# One partition's rows under a prefix, in the order of their keys.
Scan = Callable[[bytes], Iterator[tuple[bytes, bytes]]]


class Moved(NamedTuple):
    partition: int
    key: bytes
    value: bytes


class CannotMove(Exception):
    pass
