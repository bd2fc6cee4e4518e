"""A snapshot: a partition's rows as of one offset, in compressed chunks, and a manifest that lists them.

Both are stored as numbered *pieces*. A chunk takes one or more, and the manifest follows the last.
"""

from typing import Literal

from msgspec import Struct

CHUNK_PIECE = "C"  # followed by a part of a chunk
MANIFEST_PIECE = "M"  # followed by the manifest's SHA-256 in hex, and then its JSON


class Schema(Struct, frozen=True, forbid_unknown_fields=True):
    """What the rows' keys and values mean, for a release whose tables have changed since."""

    tables: dict[str, str]  # names, by the letter in their keys
    fields: dict[str, list[str]]  # of each struct that is stored as an array, by its name


class Chunk(Struct, frozen=True, forbid_unknown_fields=True):
    """A zstd frame of MessagePack: an array of keys in order, and an array of their values."""

    positions: list[int]  # of its pieces
    digest: str  # SHA-256 of the frame
    rows: int


class Manifest(Struct, frozen=True, forbid_unknown_fields=True):
    version: Literal[1]
    offset: int  # The rows are the fold of the records below it.
    last_record_hash: bytes  # tells this inbox from any other
    activation: tuple[int, str] | None  # the newest one's control offset and deployment, likewise
    schema: Schema
    size_bytes: int  # of the rows, uncompressed
    chunks: list[Chunk]


class Snapshot(Struct, frozen=True, forbid_unknown_fields=True):
    """Names a snapshot, and says where it lies."""

    offset: int
    digest: str  # of its manifest
    first_position: int
    manifest_position: int
    size_bytes: int


class RecordedSnapshot(Struct, frozen=True, forbid_unknown_fields=True):
    snapshot: Snapshot
    time_ms: int
