"""Copies an embedded log, which a server may be writing meanwhile."""

import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from tekhen.disk.rocks import Damaged, Rocks, storage_errors
from tekhen.log.embedded import layout
from tekhen.log.embedded.recovery import (
    Ends,
    LogRocks,
    advising,
    intact_ends,
    open_to_read,
    read_acknowledged,
)
from tekhen.log.embedded.snapshots import PieceFiles, pieces_folder
from tekhen.log.snapshots import Unreadable
from tekhen.log.streams import Record
from tekhen.protocol.errors import StorageError

_BATCH_BYTES = 1 << 20
_TRIES = 20


class _Changed(Exception):
    """The server deleted a file that was needed."""


class _Trimmed(Exception):
    """The server may have removed records or snapshots that were needed."""


def copy_log(source: Path, target: Path, *, salvage: bool = False) -> int:
    """Returns the number of records, once they are durable. `salvage` accepts a damaged journal.

    All streams end as of one moment, so the copy has every deployment that its inbox names. Records never
    change, so when the server merges the tables that are being read, a later opening gives the rest.
    """
    for _ in range(_TRIES):
        with suppress(_Trimmed):
            return _copy_untrimmed(source, target, salvage=salvage)
        with storage_errors(target):
            shutil.rmtree(target)
    raise _too_busy(source)


def _too_busy(source: Path) -> StorageError:
    return StorageError(f"{source} changed each time that it was opened. Try again when the server is calmer")


def _copy_untrimmed(source: Path, target: Path, *, salvage: bool) -> int:
    acknowledged = {} if salvage else read_acknowledged(source)
    ends: Ends | None = None
    with advising(source, offers_salvage=not salvage), closing(LogRocks(target)) as copy:
        tries = 0
        while tries < _TRIES:
            before = _length(copy)
            try:
                with _opened(source, acknowledged) as original:
                    if ends is None:
                        ends = intact_ends(original, acknowledged)
                        _copy_beginnings(source, original, copy)
                    for stream, end in ends.items():
                        _copy_stream(original, copy, stream, end)
            except _Changed:
                tries = tries + 1 if _length(copy) == before else 0
            else:
                copy.sync()
                return _length(copy)
    raise _too_busy(source)


def _copy_beginnings(source: Path, original: Rocks, copy: LogRocks) -> None:
    """Where each inbox begins, and its snapshots. The server removes those only after it has trimmed."""
    for inbox in layout.INBOXES:
        first = layout.first_of(original, inbox)
        if first:
            layout.trim(copy, inbox, first)
        pieces, copies = (PieceFiles(pieces_folder(folder, inbox)) for folder in (source, copy.folder))
        if not (positions := pieces.positions()):
            continue
        for position in positions:
            with suppress(Unreadable):  # Another snapshot may be whole.
                if (piece := pieces.read(position)) is None:
                    raise _Trimmed
                copies.write(position, piece)
        try:
            with _opened(source, {}) as later:
                if layout.first_of(later, inbox) != first:
                    raise _Trimmed
        except _Changed:
            raise _Trimmed from None


def append_control_record(copy_folder: Path, payload: bytes) -> None:
    with closing(LogRocks(copy_folder)) as copy:
        record = Record(layout.end_of(copy, layout.CONTROL), time.time_ns() // 1_000_000, payload)
        copy.write([layout.row_of(layout.CONTROL, record)])
        copy.sync()


def _length(rocks: Rocks) -> int:
    return sum(layout.end_of(rocks, stream) - layout.first_of(rocks, stream) for stream in layout.STREAMS)


def _copy_stream(original: Rocks, copy: Rocks, stream: str, end: int) -> None:
    offset = layout.end_of(copy, stream)
    if layout.first_of(original, stream) > offset:
        raise _Trimmed
    batch, size = [], 0
    for record in layout.records_from(original, stream, offset):
        if record.offset != offset or offset >= end:
            break
        offset += 1
        batch.append(layout.row_of(stream, record))
        size += len(record.payload)
        if size >= _BATCH_BYTES:
            copy.write(batch)
            batch, size = [], 0
    copy.write(batch)
    if offset < end:
        raise Damaged(original.folder, f"offset {offset} of {stream} is missing")


@contextmanager
def _opened(folder: Path, acknowledged: Ends | None) -> Iterator[Rocks]:
    """RocksDB reads its list of tables before its journals, and misses a journal that is flushed in between.

    That deletes the journal, so an opening counts only if no file went away during it.
    """
    before = _files(folder)
    with ExitStack() as stack:
        # rocksdict rewrites its settings even to read, so it gets a folder of links without them.
        with storage_errors(folder):
            links = Path(stack.enter_context(TemporaryDirectory()))
            for file in before:
                if file.name != "rocksdict-config.json" and not file.name.startswith("LOG"):
                    (links / file.name).symlink_to(file.absolute())
        try:
            rocks = stack.enter_context(closing(open_to_read(links, acknowledged)))
            if not before <= _files(folder):
                raise _Changed
            yield rocks
        except StorageError as error:
            if before != _files(folder):
                raise _Changed from error
            if isinstance(error, Damaged):
                raise Damaged(folder, error.cause.replace(str(links), str(folder))) from error
            raise StorageError(str(error).replace(str(links), str(folder))) from error


def _files(folder: Path) -> set[Path]:
    with storage_errors(folder):
        return set(folder.iterdir())
