"""The versions of the stored format. Every version is read, and only the newest is written."""

from typing import Final, Literal

Format = Literal[1, 2]
FORMAT: Final = 2
