"""Distinguishes damage to acknowledged records from an unsynced tail that a power cut left incomplete.

RocksDB cannot: it does not know how far its journal was synced. So after each sync, and before anything is
acknowledged, the streams' ends go to a small file. That file is not synced, so a step still costs one fsync.
It can lag after a power cut, but is never ahead of the journal.
"""

import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from shlex import quote

from msgspec import json

from tekhen.disk.files import write_durably
from tekhen.disk.rocks import Damaged, Rocks, storage_errors
from tekhen.log.embedded import layout
from tekhen.protocol.errors import StorageError

Ends = dict[str, int]  # by stream, the offset after its last record

_ENDS_FILE = "ACKNOWLEDGED"
# It is overwritten in place, and a disk writes one sector whole.
_ENDS_BYTES = 512


def holds_log(folder: Path) -> bool:
    """Also if only a part is left, which RocksDB would take for an empty folder and clear."""
    with storage_errors(folder):
        return folder.is_dir() and any(
            file.name in ("CURRENT", _ENDS_FILE) or file.suffix in (".sst", ".log")
            for file in folder.iterdir()
        )


def _encoded(ends: Ends) -> bytes:
    text = json.encode(ends).ljust(_ENDS_BYTES - 8)
    return text + b"%08x" % zlib.crc32(text)


def read_acknowledged(folder: Path) -> Ends | None:
    """None if that is unknown, as in a folder of the first release. Any record may then have been."""
    with storage_errors(folder):
        content = (folder / _ENDS_FILE).read_bytes() if (folder / _ENDS_FILE).exists() else b""
    if len(content) != _ENDS_BYTES or content[-8:] != b"%08x" % zlib.crc32(content[:-8]):
        return None
    return json.decode(content[:-8], type=Ends)


def open_to_read(folder: Path, acknowledged: Ends | None) -> Rocks:
    if not (folder / "CURRENT").exists():
        raise Damaged(folder, "the file CURRENT is missing")
    return Rocks(folder, is_truth=acknowledged is None, read_only=True)


def intact_ends(rocks: Rocks, acknowledged: Ends | None) -> Ends:
    """Where each stream ends, or has its first gap. Raises Damaged if acknowledged records lie beyond."""
    with storage_errors(rocks.folder):
        journal_bytes = sum(file.stat().st_size for file in rocks.folder.glob("*.log"))
    ends = {}
    for stream in layout.STREAMS:
        required = layout.end_of(rocks, stream) if acknowledged is None else acknowledged.get(stream, 0)
        ends[stream] = end = _first_missing(rocks, stream, required, journal_bytes)
        if end < required:
            raise Damaged(rocks.folder, f"offset {end} of {stream} is missing, of {required} records")
    return ends


def _first_missing(rocks: Rocks, stream: str, required: int, journal_bytes: int) -> int:
    """RocksDB silently skips a zeroed block of its journal, or the lost end of the journal before.

    So this looks at every record that may have come from a journal. The tables have checksums.
    """
    first = missing = following = layout.first_of(rocks, stream)
    for offset, size in layout.sizes_backwards(rocks, stream):
        if offset + 1 != following:
            missing = offset + 1
        following = offset
        journal_bytes -= size
        if journal_bytes < 0 and offset < required:
            return missing
    return first if following > first else missing


@contextmanager
def advising(folder: Path, *, offers_salvage: bool = True) -> Iterator[None]:
    try:
        yield
    except Damaged as error:
        advice = "Restore a backup"
        if offers_salvage:
            command = f"tekhen server backup NEW_FOLDER --salvage --data-dir {quote(str(folder.parent))}"
            advice += f", or try to keep what comes before the damage with `{command}`"
        raise StorageError(
            f"{folder} is damaged: {error.cause}. Acknowledged records may be lost, so it was left as it is. "
            + advice
        ) from error


class LogRocks(Rocks):
    """Opens without a torn tail, and notes how far it has been synced."""

    def __init__(self, folder: Path) -> None:
        self._ends = dict.fromkeys(layout.STREAMS, 0)
        if holds_log(folder):
            # An opening to write discards what follows the damage, so look first.
            acknowledged = read_acknowledged(folder)
            with advising(folder), closing(open_to_read(folder, acknowledged)) as rocks:
                self._ends = intact_ends(rocks, acknowledged)
        super().__init__(folder, is_truth=False, is_log=True)
        with ExitStack() as on_failure:
            on_failure.callback(super().close)
            self._drop_torn_tail()
            with storage_errors(folder):
                write_durably(folder / _ENDS_FILE, _encoded(self._ends))
                self._ends_file = open(folder / _ENDS_FILE, "r+b", buffering=0)  # noqa: SIM115
            on_failure.pop_all()

    def _drop_torn_tail(self) -> None:
        torn = [
            (layout.key_of(stream, record.offset), None)
            for stream, end in self._ends.items()
            for record in layout.records_from(self, stream, end)
        ]
        if torn:
            super().write(torn)
            super().sync()

    def write(self, rows: Iterable[tuple[bytes, bytes | None]]) -> None:
        """Each stream's rows must come in the order of their offsets."""
        rows = list(rows)
        super().write(rows)
        ends = self._ends.copy()
        for key, _ in rows:
            stream, offset = layout.place_of(key)
            ends[stream] = offset + 1
        self._ends = ends

    def sync(self) -> None:
        ends = self._ends  # Another thread may write meanwhile.
        super().sync()
        with storage_errors(self.folder):
            os.pwrite(self._ends_file.fileno(), _encoded(ends), 0)

    def close(self) -> None:
        with closing(self._ends_file):
            super().close()
            with storage_errors(self.folder):
                os.fsync(self._ends_file.fileno())
