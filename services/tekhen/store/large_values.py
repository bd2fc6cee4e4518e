"""Cutting a history row into literal bytes and the large values that other rows may hold too.

One value appears bare, in a parameter array, or in an object that a step has built around it. So the cuts
follow its JSON: each large member is a value of its own, and what is left of its container is another.
"""

import hashlib
from collections.abc import Callable, Iterator

import cramjam
from msgspec import DecodeError, Raw, Struct, json, msgpack

LARGE_BYTES = 2048
# What is left of a container is repeated in each row unless it has this size.
_LARGE_REST_BYTES = 256
# Each level reads the text once more.
_DEEPEST_CUT = 12
_COMPRESSION_LEVEL = 1

Pieces = list[bytes | tuple[bytes]]  # literal bytes, or a value's digest


class _Result(Struct):
    value: str = ""


class _Row(Struct):
    """The fields in which entries and responses have users' JSON text."""

    params: str = ""
    value: str = ""
    result: _Result | None = None


_decode_row = json.Decoder(_Row).decode
_decode_container = json.Decoder(list[Raw] | dict[str, Raw]).decode
_decode_pieces = msgpack.Decoder(Pieces).decode


def _escaped(text: bytes) -> bytes:
    """As it is spelled inside a row's JSON string."""
    return json.encode(text.decode())[1:-1]


def _large_members(text: bytes) -> list[bytes]:
    try:
        container = _decode_container(text)
    except (DecodeError, RecursionError):
        return []
    members = container.values() if isinstance(container, dict) else container
    return [bytes(member) for member in members if len(member) >= LARGE_BYTES]


class Cutter:
    """Cuts rows of one tree. `values` collects what they refer to, uncompressed and by digest."""

    def __init__(self) -> None:
        self.values: dict[bytes, bytes] = {}
        self._cut: dict[bytes, Pieces] = {}

    def cut(self, row: bytes) -> bytes | None:
        """None if it has no large value."""
        try:
            fields = _decode_row(row)
        except (DecodeError, UnicodeError, RecursionError):
            return None
        text = (fields.params or fields.value or (fields.result or _Result()).value).encode()
        if len(text) < LARGE_BYTES:
            return None
        spelled = _escaped(text)
        start = _find(row, spelled, 0)
        if start < 0:
            return None
        return msgpack.encode([row[:start], *self._pieces(text, 0), row[start + len(spelled) :]])

    def _pieces(self, text: bytes, depth: int) -> Pieces:
        if (known := self._cut.get(text)) is not None:
            return known
        pieces: Pieces = []
        end = 0
        for member in _large_members(text) if depth < _DEEPEST_CUT else ():
            if (start := _find(text, member, end)) >= 0:
                pieces += [_escaped(text[end:start]), *self._pieces(member, depth + 1)]
                end = start + len(member)
        pieces.append(_escaped(text[end:]))
        if len(value := msgpack.encode(pieces)) >= _LARGE_REST_BYTES:
            digest = hashlib.sha256(value).digest()
            self.values[digest] = value
            pieces = [(digest,)]
        self._cut[text] = pieces
        return pieces


def _find(whole: bytes, part: bytes, first: int) -> int:
    """`find` takes long to prepare for a long part, whose beginning nearly always tells its place."""
    start = whole.find(part[:64], first)
    return start if start < 0 or whole.startswith(part, start) else whole.find(part, start)


def compressed(value: bytes) -> bytes:
    return bytes(cramjam.zstd.compress(value, level=_COMPRESSION_LEVEL))


def joined(cut_row: bytes, read: Callable[[bytes], bytes]) -> bytes:
    """The row as it was. `read` gives the compressed value that has a digest."""
    return b"".join(_literals(cut_row, read))


def _literals(encoded: bytes, read: Callable[[bytes], bytes]) -> Iterator[bytes]:
    # As a closure it would be a reference cycle, and keep a RocksDB cursor open until a collection.
    for piece in _decode_pieces(encoded):
        if isinstance(piece, bytes):
            yield piece
        else:
            yield from _literals(bytes(cramjam.zstd.decompress(read(piece[0]))), read)
