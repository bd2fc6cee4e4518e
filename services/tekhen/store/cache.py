"""A RocksDB folder that caches the fold of one stream, and knows how far into that stream it is."""

import asyncio
import hashlib
import heapq
import itertools
import shutil
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from contextlib import aclosing, asynccontextmanager, closing, suppress
from operator import attrgetter
from pathlib import Path

from msgspec import Struct, msgpack

from tekhen.log.streams import Record, Stream, Subscription, read
from tekhen.protocol.errors import StorageError, Unavailable
from tekhen.protocol.retry import until_answered
from tekhen.store.buffered import BufferedRocks

# Raise this with any change to rows or indexes. A cache in another layout is rebuilt.
_LAYOUT = b"29"
_LAYOUT_KEY = b"Layout"
_POSITION_KEY = b"Position"
# How far a cache in another layout had come. The stream is still checked against it.
FORMER_POSITION_KEY = b"Position before"
_LAST_CONFIRMATION_WITHIN_S = 0.5


class Position(Struct):
    next_offset: int = 0
    last_record_hash: bytes = b""


def position_after(record: Record) -> Position:
    """Snapshots hold its hash, so that is a stored format."""
    content = record.time_ms.to_bytes(8) + record.payload
    return Position(record.offset + 1, hashlib.blake2b(content, digest_size=16).digest())


class FoldCache:
    def __init__(self, folder: Path, stream: Stream) -> None:
        self.stream = stream
        self.rocks = BufferedRocks(folder)
        if (layout := self.rocks.get(_LAYOUT_KEY)) not in (None, _LAYOUT):
            # The first release wrote "void" here once it had misread a record.
            former = self._furthest_stored() if layout.isdigit() else Position()
            self.rocks.close()
            shutil.rmtree(folder)
            self.rocks = BufferedRocks(folder)
            self.rocks.write([(_LAYOUT_KEY, _LAYOUT), (FORMER_POSITION_KEY, msgpack.encode(former))])
            self.rocks.flush()
        self.rocks.write([(_LAYOUT_KEY, _LAYOUT)])
        self._position = self._stored(_POSITION_KEY)
        self._has_dropped_rows = False
        if not self._position.next_offset:  # Any rows are part of a snapshot that was being loaded.
            self._drop_rows()
        self._matches_stream = asyncio.Event()
        self._waiting: list[tuple[int, int, asyncio.Future[None]]] = []
        self._tiebreak = itertools.count()
        self._is_closed = False
        self._subscription: Subscription | None = None
        self._taken_end = 0
        self._is_verified = False
        self.records_taken = self.bytes_taken = 0

    def _stored(self, key: bytes) -> Position:
        stored = self.rocks.get(key)
        return msgpack.decode(stored, type=Position) if stored else Position()

    def _furthest_stored(self) -> Position:
        return max(map(self._stored, (_POSITION_KEY, FORMER_POSITION_KEY)), key=attrgetter("next_offset"))

    @property
    def next_offset(self) -> int:
        return self._position.next_offset

    @property
    def position(self) -> Position:
        return self._position

    @asynccontextmanager
    async def following(self, wake: Callable[[], None]) -> AsyncIterator[None]:
        """Inside, `take` gives the records after the stored position, and `wake` says when there are any."""
        if not self._is_verified:
            await self.verify()
        self._matches_stream.set()
        self._taken_end = self.next_offset
        with closing(self.stream.subscribe(self.next_offset, wake)) as self._subscription:
            try:
                yield
            except asyncio.CancelledError:
                # Otherwise a node that stops in good order would have to drop its newest rows.
                with suppress(TimeoutError, Unavailable):
                    async with asyncio.timeout(_LAST_CONFIRMATION_WITHIN_S):
                        await self.stream.confirm(self.next_offset)
                raise

    def take(self) -> list[Record]:
        records, first = self._subscription.take() if self._subscription else [], self._taken_end
        if records and (records[0].offset, records[-1].offset) != (first, first + len(records) - 1):
            raise StorageError(f"{self.stream.name} has lost records at or after offset {first}")
        self._taken_end += len(records)
        self.records_taken += len(records)
        for record in records:
            self.bytes_taken += len(record.payload)
        return records

    async def unfolded(self) -> AsyncGenerator[list[Record]]:
        """`following`, for a task. Commit each batch before asking for the next."""
        has_records = asyncio.Event()
        async with self.following(has_records.set):
            while True:
                await has_records.wait()
                has_records.clear()
                if records := self.take():
                    yield records
                    if self.rocks.is_full:
                        await self.wait_until_confirmed()
                    self.flush()
                    await asyncio.sleep(0)  # A long catch-up must not hold the event loop.

    @property
    def may_flush(self) -> bool:
        """After a crash, the stored rows must not be the fold of records that were lost or misread."""
        return self._subscription is None or self.stream.is_confirmed(self.next_offset)

    async def wait_until_confirmed(self) -> None:
        await until_answered(lambda: self.stream.confirm(self.next_offset))

    def flush(self) -> None:
        if self.may_flush:
            self.rocks.flush()

    async def verify(self) -> None:
        """Raises StorageError unless the stream still holds the record that was folded last.

        The error is Trimmed if the stream now begins after that record.
        """
        known = self._furthest_stored()
        if not known.next_offset:
            return
        if await until_answered(self.stream.end) < known.next_offset:
            raise self._mismatch(f"it ends before offset {known.next_offset}")
        # A replaced stream may have grown past our offset.
        async with aclosing(read(self.stream, known.next_offset - 1)) as batches:
            last = (await anext(batches))[0]
        if position_after(last) != known:
            raise self._mismatch(f"it has another record at offset {known.next_offset - 1}")
        self._is_verified = True

    def _mismatch(self, cause: str) -> StorageError:
        return StorageError(
            f"{self.stream.name} is not the log that {self.rocks.folder} was built from: {cause}. "
            "Either the log was truncated or replaced, or this data folder belongs to another one. "
            f"If the log is the right one, delete {self.rocks.folder.parent} to rebuild it from the log"
        )

    async def clear(self) -> None:
        """Removes every row, from the files too. Call it before `following`."""
        self._position, self._is_verified = Position(), True
        self._drop_rows()
        if self._has_dropped_rows:
            await self.rocks.compact(b"", b"\xff")
            self._has_dropped_rows = False

    def _drop_rows(self) -> None:
        if any(key not in (_LAYOUT_KEY, FORMER_POSITION_KEY) for key, _ in self.rocks.scan(b"")):
            self.rocks.flush()
            self.rocks.delete_range(b"", b"\xff", [(_LAYOUT_KEY, _LAYOUT)])
            self._has_dropped_rows = True

    def commit(self, rows: Iterable[tuple[bytes, bytes | None]], last: Record) -> None:
        self._commit(rows, position_after(last))

    def commit_loaded(self, position: Position) -> None:
        """The rows are now those of a snapshot."""
        self._commit([(FORMER_POSITION_KEY, None)], position)

    def _commit(self, rows: Iterable[tuple[bytes, bytes | None]], position: Position) -> None:
        """One batch holds the rows and the position, so a crash keeps both or neither."""
        self._position = position
        self.rocks.write([*rows, (_POSITION_KEY, msgpack.encode(position))])
        while self._waiting and self._waiting[0][0] <= position.next_offset:
            reached = heapq.heappop(self._waiting)[2]
            if not reached.done():
                reached.set_result(None)

    async def catch_up(self) -> None:
        """Returns once every record appended before this call has been committed, or the cache is closed."""
        await self._matches_stream.wait()
        end = await self.stream.end()
        if end > self.next_offset and not self._is_closed:
            reached: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            heapq.heappush(self._waiting, (end, next(self._tiebreak), reached))
            await reached

    def close(self) -> None:
        self._is_closed = True
        self._matches_stream.set()
        for _, _, reached in self._waiting:
            if not reached.done():
                reached.set_result(None)
        try:
            self.flush()
        finally:
            self.rocks.close()
