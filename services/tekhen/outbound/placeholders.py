"""Swaps placeholders for secrets in a request that may carry them, and back in its response."""

import re
import secrets
from collections.abc import Iterable, Mapping
from urllib.parse import quote, unquote_to_bytes

from tekhen.outbound.scrubbing import spellings
from tekhen.sandbox.jobs import HostError

_TEXT_TYPE = re.compile(r"text/.*|application/json.*|.*\+json|application/x-www-form-urlencoded")


class Placeholders:
    """They are new for each run, so one that leaks is worth nothing."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self.by_name = {name: f"OBELISK_SECRET_{secrets.token_hex(32)}" for name in values}
        self._values = values

    def fill(self, content: bytes, names: Iterable[str]) -> bytes:
        for name in names:
            value = self._values[name].encode(errors="surrogateescape")
            content = content.replace(self.by_name[name].encode(), value)
        return content

    def fill_header(self, name: str, value: bytes, names: Iterable[str]) -> bytes:
        filled = self.fill(value, names)
        if re.search(rb"[\x00-\x08\x0a-\x1f\x7f]", filled):
            raise HostError("type", f"the header {name} would hold a line break or a control character")
        return filled

    def fill_query(self, query: str, names: Iterable[str]) -> str:
        """Pairs that hold no placeholder keep their exact spelling."""

        def filled(pair: str) -> str:
            key, _, encoded = pair.partition("=")
            value = unquote_to_bytes(encoded.replace("+", " "))
            with_secrets = self.fill(value, names)
            return pair if with_secrets == value else f"{key}={quote(with_secrets, safe='')}"

        return "&".join(map(filled, query.split("&")))

    def fill_body(self, body: bytes, content_type: str, names: Iterable[str]) -> bytes:
        if not _TEXT_TYPE.fullmatch(content_type.partition(";")[0].strip().lower()):
            return body
        try:
            body.decode()
        except UnicodeDecodeError:
            return body
        return self.fill(body, names)

    def hide(self, content: bytes, limit: int) -> bytes | None:
        """An echoed secret as its placeholder. None if that would take more than `limit` bytes."""
        echoes = [(each, name) for name, value in self._values.items() for each in spellings(value)]
        found = {each: self.by_name[name].encode() for each, name in echoes if each in content}
        if not found:
            return content
        if len(content) + sum(content.count(each) * len(found[each]) for each in found) > limit:
            return None
        # One pass, since a short secret could occur again within a placeholder.
        pattern = b"|".join(map(re.escape, sorted(found, key=len, reverse=True)))
        return re.sub(pattern, lambda echo: found[echo[0]], content)
