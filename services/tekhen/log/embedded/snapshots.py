"""The embedded log's snapshots: a folder with a file for each piece, named by its position."""

import errno
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Protocol

from tekhen.disk.files import make_folder_durably, write_durably
from tekhen.disk.rocks import storage_errors
from tekhen.log.inspection import Span
from tekhen.log.snapshots import Unreadable
from tekhen.log.streams import Record
from tekhen.scheduling.threads import in_thread

_DECAYED = (errno.EIO, errno.EBADMSG)  # a bad sector, or the file system's own checksum


def pieces_folder(log_folder: Path, inbox: str) -> Path:
    return log_folder / "snapshots" / inbox


class Inbox(Protocol):
    first_offset: int
    durable_end: int

    def peek(self, first: int, length: int) -> list[Record]: ...


class PieceFiles:
    """Its calls block."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def _file(self, position: int) -> Path:
        return self.folder / f"{position:012}"

    def positions(self) -> list[int]:
        with storage_errors(self.folder):
            return sorted(int(file.name) for file in self.folder.glob("*") if file.name.isdigit())

    def read(self, position: int) -> bytes | None:
        with storage_errors(self.folder):
            try:
                return self._file(position).read_bytes()
            except FileNotFoundError:
                return None
            except OSError as error:
                if error.errno not in _DECAYED:
                    raise
                cause = error.strerror
        raise Unreadable(f"{self._file(position)} cannot be read: {cause}")

    def write(self, position: int, piece: bytes) -> None:
        with storage_errors(self.folder):
            make_folder_durably(self.folder, 0o700)
            write_durably(self._file(position), piece)

    def remove(self, unwanted: range) -> None:
        """With any file that a crash left half written."""
        files = [self._file(position) for position in self.positions() if position in unwanted]
        with storage_errors(self.folder):
            for file in (*files, *self.folder.glob("*.new")):
                file.unlink()


class EmbeddedSnapshots:
    def __init__(self, files: PieceFiles, inbox: Inbox, trim_inbox: Callable[[int], Awaitable[None]]) -> None:
        self.name = str(files.folder)
        self._trim_inbox = trim_inbox
        self._files = files
        self._inbox = inbox
        self._next_position: int | None = None

    async def span(self) -> Span:
        positions = await in_thread(self._files.positions)
        return Span(positions[0], positions[-1] + 1) if positions else Span(0, 0)

    async def read(self, position: int) -> bytes | None:
        return await in_thread(partial(self._files.read, position))

    async def inbox_span(self) -> Span:
        return Span(self._inbox.first_offset, self._inbox.durable_end)

    async def inbox_record(self, offset: int) -> Record | None:
        return next((record for record in self._inbox.peek(offset, 1) if record.offset == offset), None)

    async def prepare(self) -> None:
        """The folder is made with the first piece."""

    async def append(self, piece: bytes) -> int:
        position = (await self.span()).end if self._next_position is None else self._next_position
        self._next_position = position + 1
        await in_thread(partial(self._files.write, position, piece))
        return position

    async def discard_from(self, position: int) -> None:
        await in_thread(partial(self._files.remove, range(position, 2**63)))
        self._next_position = position

    async def remove_below(self, position: int) -> None:
        await in_thread(partial(self._files.remove, range(position)))

    async def trim_inbox(self, offset: int) -> None:
        await self._trim_inbox(offset)
