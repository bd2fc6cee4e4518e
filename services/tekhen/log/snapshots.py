"""Where a log keeps one partition's snapshots, and how it trims that partition's inbox."""

from typing import Protocol

from tekhen.log.inspection import Span
from tekhen.log.records import Record
from tekhen.protocol.errors import StorageError

# A record of this size fits the default limit of brokers.
PIECE_BYTES = 900 << 10


class Unreadable(StorageError):
    """The disk or the broker has it, and cannot give it as it was written."""


class SnapshotSource(Protocol):
    """Opaque pieces, numbered as they were written. Any call may raise `Unavailable` or `NotAllowed`."""

    name: str  # for messages

    async def span(self) -> Span: ...

    async def read(self, position: int) -> bytes | None:
        """None if there is no such piece. May raise `Unreadable`."""

    async def inbox_span(self) -> Span: ...

    async def inbox_record(self, offset: int) -> Record | None: ...


class SnapshotStorage(SnapshotSource, Protocol):
    async def prepare(self) -> None:
        """Call it before writing a snapshot."""

    async def append(self, piece: bytes) -> int:
        """Returns its position once it is durable."""

    async def discard_from(self, position: int) -> None:
        """Drops the pieces of unfinished snapshots, if no other node can be writing them."""

    async def remove_below(self, position: int) -> None: ...

    async def trim_inbox(self, offset: int) -> None:
        """Removes the records below `offset`, which must be that of a durable one."""
