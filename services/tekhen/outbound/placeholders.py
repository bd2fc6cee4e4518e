"""What a run's code holds in place of its secrets."""

import secrets
from collections.abc import Iterable, Mapping

from tekhen.outbound.replacing import Word
from tekhen.outbound.spellings import is_distinctive, spellings, utf8

PREFIX = "OBELISK_SECRET_"


class Placeholders:
    """They are new for each run, so one that leaks cannot be used."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self.by_name = {name: PREFIX + secrets.token_hex(32) for name in values}
        self.values = values
        self._sent = {name: {value} for name, value in values.items()}  # as escaped
        self._joined: set[str] = set()

    def note_sent(self, name: str, escaped: str, *, is_joined: bool) -> None:
        """`is_joined` if a letter or digit stood right beside it."""
        self._sent[name].add(escaped)
        if is_joined:
            self._joined.add(name)

    def echoes(self, names: Iterable[str]) -> dict[bytes, bytes]:
        """The placeholder for each spelling of these secrets."""
        return {each: self.by_name[name].encode() for name in names for each in self._spellings(name)}

    def _spellings(self, name: str) -> set[bytes]:
        found = {each for escaped in self._sent[name] for each in spellings(escaped)}
        value = self.values[name]
        if is_distinctive(value) or name in self._joined:
            return found
        return {Word(each) if each == utf8(value.strip()) else each for each in found}
