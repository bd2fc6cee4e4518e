"""Reads a .wit file token by token."""

import re
from collections.abc import Iterator
from typing import NamedTuple, NoReturn

from tekhen.formats.wit.quoting import quote

_DOTTED = r"[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*"
_TOKEN = re.compile(
    rf"(?P<blank>\s+|//.*)|/\*|->|[0-9]+\.[0-9]+\.[0-9]+(?:-{_DOTTED})?(?:\+{_DOTTED})?|%?\w+(?:-\w+)*|\S"
)
_COMMENT_EDGE = re.compile(r"/\*|\*/")
_NAME = re.compile(r"%?([A-Za-z][A-Za-z0-9-]*)")


class Place(NamedTuple):
    file: str
    line: int


class WitError(ValueError):
    """Has no file or line when the fault is the whole folder's."""

    def __init__(self, message: str, place: Place | None = None) -> None:
        super().__init__(f"{place.file}:{place.line}: {message}" if place else message)
        self.message = message
        self.file = place.file if place else None
        self.line = place.line if place else None


def _tokenise(file: str, text: str) -> Iterator[tuple[str, Place]]:
    position, line = 0, 1
    while match := _TOKEN.match(text, position):
        end = match.end()
        if match[0] == "/*":
            end = _end_of_comment(text, position, Place(file, line))
        elif not match["blank"]:
            yield match[0], Place(file, line)
        line += text.count("\n", position, end)
        position = end


def _end_of_comment(text: str, start: int, place: Place) -> int:
    depth = 0  # Block comments nest.
    for edge in _COMMENT_EDGE.finditer(text, start):
        depth += 1 if edge[0] == "/*" else -1
        if depth == 0:
            return edge.end()
    raise WitError("this comment is never closed", place)


class Tokens:
    def __init__(self, file: str, text: str) -> None:
        self._rest = _tokenise(file, text)
        self.current, self.place = "", Place(file, 1)  # "" is the end of the file
        self.advance()

    def advance(self) -> str:
        passed = self.current
        self.current, self.place = next(self._rest, ("", self.place))
        return passed

    def accept(self, token: str) -> bool:
        return self.current == token and bool(self.advance())

    def expect(self, token: str) -> None:
        if not self.accept(token):
            self.fail(quote(token))

    def fail(self, expected: str) -> NoReturn:
        found = quote(self.current) if self.current else "the end of the file"
        raise WitError(f"expected {expected}, found {found}", self.place)

    def name(self) -> str:
        if not (match := _NAME.fullmatch(self.current)):
            self.fail("a kebab-case name")
        self.advance()
        return match[1]

    def version(self) -> str:
        """`@1.2.3`, or nothing."""
        if not self.accept("@"):
            return ""
        if not (self.current[:1].isdigit() and "." in self.current):
            self.fail("a version such as 1.0.0")
        return "@" + self.advance()

    def items(self, opener: str, closer: str) -> Iterator[None]:
        """Yields before each item of a comma-separated list, for the caller to read it."""
        self.expect(opener)
        while not self.accept(closer):
            yield
            if not self.accept(",") and self.current != closer:
                self.fail(f'"," or "{closer}"')

    def skip(self, opener: str, closer: str) -> None:
        self.expect(opener)
        depth = 1
        while depth:
            if not self.current:
                self.fail(quote(closer))
            depth += {opener: 1, closer: -1}.get(self.advance(), 0)
