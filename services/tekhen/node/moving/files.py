"""The files of a cluster's backup. They are a stored format.

`backup.json` describes it. Every other file is a sequence of frames, each after its length.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from msgspec import DecodeError, Raw, Struct, json, msgpack

from tekhen.disk.files import write_durably
from tekhen.disk.rocks import storage_errors
from tekhen.formats.control_records import SourceStarted
from tekhen.formats.row_schemas import StoredRow, UnknownSchema, current_schema
from tekhen.formats.snapshots import Schema
from tekhen.formats.tables import EXECUTIONS, letter_index
from tekhen.log.streams import Record
from tekhen.node.data_folder import BACKUP_MANIFEST
from tekhen.protocol.errors import StorageError
from tekhen.protocol.public_records import Incoming
from tekhen.store import snapshot_chunks

CONTROL, UNREAD, CALLBACK_KEYS = "control", "unread", "callback-keys"

_LENGTH_BYTES = 4


class Manifest(Struct, frozen=True, forbid_unknown_fields=True):
    version: Literal[1]
    app: str
    partitions: int
    executions: int
    schema: Schema
    sources: list[SourceStarted]  # Each starts where the app's group had come to.
    digests: dict[str, str]  # by file


def partition_file(number: int) -> str:
    return f"partition-{number}"


class Writer:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._digests: dict[str, str] = {}
        self.executions = 0

    @contextmanager
    def file(self, name: str) -> Iterator["_Frames"]:
        path = self._folder / name
        with storage_errors(self._folder):
            frames = _Frames(path)
        try:
            yield frames
            with storage_errors(self._folder):
                frames.file.flush()
                os.fsync(frames.file.fileno())
        finally:
            with storage_errors(self._folder):
                frames.file.close()
        self._digests[name] = frames.digest.hexdigest()

    def write_rows(self, partition: int, rows: Iterable[StoredRow]) -> None:
        with self.file(partition_file(partition)) as frames:
            for packed in snapshot_chunks.pack(map(self._counted, rows)):
                frames.add(packed.frame)

    def _counted(self, row: StoredRow) -> StoredRow:
        self.executions += chr(row[0][letter_index(row[0])]) == EXECUTIONS.letter
        return row

    def finish(self, app: str, partitions: int, sources: list[SourceStarted]) -> None:
        text = json.encode(
            Manifest(1, app, partitions, self.executions, current_schema(), sources, self._digests)
        )
        sealed = {"digest": hashlib.sha256(text).hexdigest(), "backup": Raw(text)}
        with storage_errors(self._folder):
            write_durably(self._folder / BACKUP_MANIFEST, json.encode(sealed))


class _Frames:
    def __init__(self, path: Path) -> None:
        self._folder = path.parent
        self.file = open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
        self.digest = hashlib.sha256()

    def add(self, frame: bytes) -> None:
        for part in (len(frame).to_bytes(_LENGTH_BYTES), frame):
            self.digest.update(part)
            with storage_errors(self._folder):
                self.file.write(part)

    def add_record(self, record: Record | Incoming) -> None:
        self.add(msgpack.encode(record))


class _Sealed(Struct):
    digest: str
    backup: Raw


class Reader:
    def __init__(self, folder: Path) -> None:
        """Checks every file. Raises StorageError."""
        self._folder = folder
        with storage_errors(folder):
            text = (folder / BACKUP_MANIFEST).read_bytes()
        try:
            sealed = json.decode(text, type=_Sealed)
        except DecodeError as error:
            raise self._damaged(BACKUP_MANIFEST, f"cannot be read ({error})") from None
        if hashlib.sha256(sealed.backup).hexdigest() != sealed.digest:
            raise self._damaged(BACKUP_MANIFEST, "has changed")
        self.digest = sealed.digest
        try:
            self.manifest = json.decode(sealed.backup, type=Manifest)
        except DecodeError as error:
            raise self._too_new(str(error)) from None
        for name, digest in self.manifest.digests.items():
            if not (folder / name).is_file():
                raise self._damaged(name, "is missing")
            with storage_errors(folder), (folder / name).open("rb") as file:
                found = hashlib.file_digest(file, "sha256").hexdigest()
            if found != digest:
                raise self._damaged(name, "has changed")

    def _damaged(self, name: str, cause: str) -> StorageError:
        return StorageError(f"the backup {self._folder} is damaged: its file {name} {cause}")

    def _too_new(self, cause: str) -> StorageError:
        return StorageError(f"the backup {self._folder} was made by a later version of Tekhen: {cause}")

    def frames(self, name: str) -> Iterator[bytes]:
        with storage_errors(self._folder), (self._folder / name).open("rb") as file:
            while length := file.read(_LENGTH_BYTES):
                yield file.read(int.from_bytes(length))

    def control(self) -> Iterator[Record]:
        return map(msgpack.Decoder(Record).decode, self.frames(CONTROL))

    def unread(self) -> Iterator[Incoming]:
        return map(msgpack.Decoder(Incoming).decode, self.frames(UNREAD))

    def rows(self, partition: int) -> Iterator[StoredRow]:
        for frame in self.frames(partition_file(partition)):
            try:
                yield from snapshot_chunks.unpack(frame, self.manifest.schema)
            except UnknownSchema as error:
                raise self._too_new(f"it has {error}") from None
