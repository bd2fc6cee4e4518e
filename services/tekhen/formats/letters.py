"""The ids of dead letters, and the rows that say which were dismissed or redriven."""

import hashlib
import re

from msgspec import Struct

# A letter that was refused before it had an execution's id belongs to no tree.
MARKS_PARTITION = 0
LETTER_ID_PATTERN = "[0-9a-f]{32}"


def letter_id(record: bytes) -> str:
    """A letter may be published again at another offset, and has the same id there."""
    return hashlib.sha256(record).hexdigest()[:32]


def is_letter_id(text: str) -> bool:
    return re.fullmatch(LETTER_ID_PATTERN, text) is not None


class LetterMark(Struct, array_like=True):
    is_dismissed: bool = False
    redriven_ms: int | None = None


class LetterTotals(Struct, array_like=True):
    marked: int = 0  # how many letters have been given a mark
    dismissed_before_ms: int = 0  # Older letters need none.
