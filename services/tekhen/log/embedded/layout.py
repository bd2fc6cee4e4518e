"""How the embedded log's records lie in RocksDB.

A key is a stream's name and an offset. A value is the append time and the payload.
"""

from collections.abc import Iterator
from functools import cache

from tekhen.disk.rocks import Rocks
from tekhen.log.streams import Record

# One process gains nothing from more, and this way one fsync and one batch cover all that is waiting.
PARTITIONS = 1
CONTROL = "control"
INBOXES = tuple(f"inbox-{number}" for number in range(PARTITIONS))
STREAMS = (CONTROL, *INBOXES)


@cache
def _prefix(stream: str) -> bytes:
    return stream.encode() + b"\0"


def key_of(stream: str, offset: int) -> bytes:
    return _prefix(stream) + offset.to_bytes(8)


def _first_key(stream: str) -> bytes:
    """Its value is the offset below which the stream has been trimmed."""
    return b"first\0" + stream.encode()


def first_of(rocks: Rocks, stream: str) -> int:
    return int.from_bytes(rocks.get(_first_key(stream)) or b"")


def trim(rocks: Rocks, stream: str, first: int) -> None:
    """One batch notes where the stream now begins, so a trimmed one is never taken for a damaged one."""
    rocks.delete_range(key_of(stream, 0), key_of(stream, first), [(_first_key(stream), first.to_bytes(8))])


def place_of(key: bytes) -> tuple[str, int]:
    return key[:-9].decode(), int.from_bytes(key[-8:])


def row_of(stream: str, record: Record) -> tuple[bytes, bytes]:
    return key_of(stream, record.offset), record.time_ms.to_bytes(8) + record.payload


def records_from(rocks: Rocks, stream: str, offset: int) -> Iterator[Record]:
    for key, value in rocks.scan(_prefix(stream), key_of(stream, offset)):
        yield Record(int.from_bytes(key[-8:]), int.from_bytes(value[:8]), value[8:])


def sizes_backwards(rocks: Rocks, stream: str) -> Iterator[tuple[int, int]]:
    """The offset and the bytes of each row, the newest first."""
    for key, value in rocks.scan(_prefix(stream), backwards=True):
        yield int.from_bytes(key[-8:]), len(key) + len(value)


def end_of(rocks: Rocks, stream: str) -> int:
    return next((offset + 1 for offset, _ in sizes_backwards(rocks, stream)), first_of(rocks, stream))
