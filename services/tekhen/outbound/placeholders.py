"""Swaps placeholders for secrets in a request that may carry them."""

import re
import secrets
from collections.abc import Iterable, Mapping
from urllib.parse import quote, unquote_to_bytes

from tekhen.outbound.spellings import spellings, utf8
from tekhen.sandbox.http import MESSAGE_BYTES
from tekhen.sandbox.jobs import HostError

_TEXT_TYPE = re.compile(r"text/.*|application/json.*|.*\+json|application/x-www-form-urlencoded")


class Placeholders:
    """They are new for each run, so one that leaks is worth nothing."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self.by_name = {name: f"OBELISK_SECRET_{secrets.token_hex(32)}" for name in values}
        self._values = values

    def echoes(self, names: Iterable[str]) -> dict[bytes, bytes]:
        """The placeholder for each spelling of these secrets."""
        return {each: self.by_name[name].encode() for name in names for each in spellings(self._values[name])}

    def filling(self, room_bytes: int) -> "Filling":
        swaps = {name: (self.by_name[name].encode(), utf8(value)) for name, value in self._values.items()}
        return Filling(swaps, room_bytes)


class Filling:
    """Puts secrets into one request, which may grow by `room_bytes`."""

    def __init__(self, swaps: Mapping[str, tuple[bytes, bytes]], room_bytes: int) -> None:
        self._swaps = swaps
        self._room_bytes = room_bytes

    def _fill(self, content: bytes, names: Iterable[str]) -> bytes:
        for name in names:
            placeholder, value = self._swaps[name]
            self._room_bytes -= content.count(placeholder) * (len(value) - len(placeholder))
            if self._room_bytes < 0:
                raise HostError("type", f"the request is over the limit of {MESSAGE_BYTES} bytes")
            content = content.replace(placeholder, value)
        return content

    def header(self, name: str, value: bytes, names: Iterable[str]) -> bytes:
        filled = self._fill(value, names).strip(b" \t\r\n")  # as `Headers` trims what the script gives it
        if re.search(rb"[\x00-\x08\x0a-\x1f\x7f]", filled):
            raise HostError("type", f"the header {name} would hold a line break or a control character")
        return filled

    def query(self, query: str, names: Iterable[str]) -> str:
        """Pairs that hold no placeholder keep their exact spelling."""

        def filled(pair: str) -> str:
            key, _, encoded = pair.partition("=")
            value = unquote_to_bytes(encoded.replace("+", " "))
            with_secrets = self._fill(value, names)
            return pair if with_secrets == value else f"{key}={quote(with_secrets, safe='')}"

        return "&".join(map(filled, query.split("&")))

    def body(self, body: bytes, content_type: str, names: Iterable[str]) -> bytes:
        if not _TEXT_TYPE.fullmatch(content_type.partition(";")[0].strip().lower()):
            return body
        try:
            body.decode()
        except UnicodeDecodeError:
            return body
        return self._fill(body, names)
