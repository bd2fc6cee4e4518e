"""Bounds a user's JSON value before it reaches the log, whichever way it came in."""

import re
from collections.abc import Iterator
from itertools import accumulate, chain
from typing import Any

import msgspec

from tekhen.protocol import bounds

_NOT_PUNCTUATION = bytes(set(range(256)) - set(b'[]{},:"'))
_PIECE_BYTES = 1 << 16
# For what stands around a value in a request or a record.
_ENVELOPE_PUNCTUATION = 1 << 20
_UP_TO_LONE_SURROGATE = re.compile(
    rb"(?:[^\\]++|\\ud[89ab]..\\ud[c-f]..|\\[^u]|\\u[^d]|\\ud[^89a-f])*+(?=\\ud[89a-f])", re.IGNORECASE
)
_LONGEST_ESCAPE = len(r"\u0041")
CAUSE_CHARS = 300


class BadInput(ValueError):
    """The message is for whoever sent it."""


class TooLarge(BadInput):
    def __init__(
        self, name: str, limit: int, setting: str = " (limits.max_persisted_value_size_bytes)"
    ) -> None:
        super().__init__(f"{name} exceeds the limit of {limit} bytes{setting}")


class TooDeep(BadInput):
    def __init__(self, name: str) -> None:
        super().__init__(f"{name} is nested deeper than the limit of {bounds.VALUE_DEPTH} levels")


class NotJson(BadInput):
    def __init__(self, name: str, content: bytes | bytearray, error: Exception) -> None:
        cause = str(error)[:CAUSE_CHARS]
        # The parser reports these as malformed or truncated input.
        if lone := _UP_TO_LONE_SURROGATE.match(content):
            cause = f"a string holds a lone surrogate, which is not Unicode text (byte {lone.end()})"
        super().__init__(f"{name} is not valid JSON: {cause}")


def parse_value(raw: msgspec.Raw, name: str, value_limit: int) -> Any:
    """Refuses what could not fit the limit in any spelling first, since parsing multiplies its size."""
    try:
        compact = msgspec.json.format(bytes(raw), indent=-1)
    except msgspec.DecodeError as error:
        raise NotJson(name, bytes(raw), error) from None
    except RecursionError:
        raise TooDeep(name) from None
    # The slack is for a schedule's first parameter, which is not stored.
    room = value_limit + 100
    if len(compact) > _LONGEST_ESCAPE * room or has_more_punctuation(compact, room):
        raise TooLarge(name, value_limit)
    if compact.count(b"[") + compact.count(b"{") > bounds.VALUE_DEPTH < _depth(compact):
        raise TooDeep(name)
    try:
        return msgspec.json.decode(compact)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise NotJson(name, compact, error) from None


def _depth(json_text: bytes) -> int:
    brackets = chain.from_iterable(piece.translate(None, b',:"') for piece in _punctuation(json_text))
    return max(accumulate(1 if bracket in b"[{" else -1 for bracket in brackets), default=0)


def check_envelope(content: bytes | bytearray, name: str, value_limit: int) -> None:
    """Call it before parsing what carries a value, since its other fields can be long lists too."""
    if has_more_punctuation(content, value_limit + _ENVELOPE_PUNCTUATION):
        raise TooLarge(name, value_limit)


def has_more_punctuation(json_text: bytes | bytearray, limit: int) -> bool:
    """Punctuation has no shorter spelling, and the memory that parsing takes follows its amount."""
    return len(json_text) > limit and any(
        size > limit for size in accumulate(map(len, _punctuation(json_text)))
    )


def _punctuation(json_text: bytes | bytearray) -> Iterator[bytes]:
    """The text without its scalars, except their quotes. In pieces, since each split costs an object."""
    marks = json_text.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_PUNCTUATION)
    in_string = 0
    for start in range(0, len(marks), _PIECE_BYTES):
        parts = marks[start : start + _PIECE_BYTES].split(b'"')
        yield b'""'.join(parts[in_string::2])
        in_string = (in_string + len(parts) - 1) % 2


def stored_text(value: object, name: str, value_limit: int) -> str:
    compact = msgspec.json.encode(value)
    if len(compact) > value_limit:
        raise TooLarge(f"{name} ({len(compact)} bytes)", value_limit)
    return compact.decode()


def checked_ffqn(ffqn: str) -> str:
    if len(ffqn) > bounds.FFQN_CHARS:
        raise BadInput(f"`ffqn` exceeds the limit of {bounds.FFQN_CHARS} characters")
    return ffqn


def checked_metadata(metadata: dict[str, str]) -> dict[str, str]:
    if sum(len(key.encode()) + len(text.encode()) for key, text in metadata.items()) > bounds.METADATA_BYTES:
        raise TooLarge("`metadata`", bounds.METADATA_BYTES, "")
    return metadata


def checked_idempotency_key(key: str, name: str) -> str:
    if not (0 < len(key) <= bounds.IDEMPOTENCY_KEY_CHARS and key.isprintable()):
        raise BadInput(f"{name} must be 1 to {bounds.IDEMPOTENCY_KEY_CHARS} printable characters")
    return key
