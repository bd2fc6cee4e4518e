"""A workflow's new random values. History records each, so no seed exists that could reveal them."""

import secrets
import string
from collections.abc import Iterable

from ulid import ULID

from tekhen.formats import ids

_ALPHABET = (string.ascii_letters + string.digits).encode()
_CHARACTER_OF_BYTE = (_ALPHABET * 5)[:256]
# These would make the first characters more likely than the rest.
_UNEVEN_BYTES = bytes(range(256 - 256 % len(_ALPHABET), 256))


def execution_id(time_ms: int) -> str:
    """Unlike `ULID()`, which counts up within a millisecond, one id tells nothing about the next."""
    return f"E_{ULID(time_ms.to_bytes(6) + secrets.token_bytes(10))}"


def _alphanumeric(length: int) -> str:
    text = b""
    while len(text) < length:
        text += secrets.token_bytes(length - len(text)).translate(_CHARACTER_OF_BYTE, _UNEVEN_BYTES)
    return text.decode()


class Draws:
    """Kinds and bounds are those of `history.Persist`."""

    def __init__(self, created_ms: int, previewed: Iterable[str]) -> None:
        self._created_ms = created_ms
        self._previewed = iter(previewed)

    def draw(self, kind: str, low: int, high: int) -> str:
        """A previewed value is taken only if this draw could have given it."""
        previewed = next(self._previewed, None)
        if previewed is not None and _is_possible(previewed, kind, low, high):
            return previewed
        match kind:
            case "random_u64":
                return str(low + secrets.randbelow(high - low + 1))
            case "random_string":
                return _alphanumeric(low + secrets.randbelow(high - low))
        return execution_id(self._created_ms)


def _is_possible(value: str, kind: str, low: int, high: int) -> bool:
    match kind:
        case "random_u64":
            is_number = value.isascii() and value.isdigit() and len(value) <= len(str(high))
            return is_number and value == str(int(value)) and low <= int(value) <= high
        case "random_string":
            return low <= len(value) < high and not value.encode().translate(None, _ALPHABET)
    return ids.is_top_level_id(value)
