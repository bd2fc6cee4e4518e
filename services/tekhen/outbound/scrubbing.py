"""Takes secrets out of what is about to be stored or shown, in the spellings that they take on the way."""

import base64
import builtins
import json
import re
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import quote, quote_plus

from msgspec.structs import replace

from tekhen.core import limits
from tekhen.core.events import Crashed, Ending, Returned
from tekhen.core.values import Failure, LogLine, Result
from tekhen.wit.codec import TypeMismatch, normalise

_MASK = b"[secret]"
# Anything shorter turns up by chance: in base64, among digits, or as the start of a word.
_TELLING_BYTES = 6
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"(\s*:)?|[-0-9][-+.0-9eE]*')
_PERCENT_ESCAPE = re.compile("%[0-9A-F]{2}")


@lru_cache(maxsize=1024)
def spellings(secret: str) -> tuple[bytes, ...]:
    """Longest first."""
    raw = secret.encode(errors="surrogateescape")
    in_json = {json.dumps(secret, ensure_ascii=as_ascii)[1:-1] for as_ascii in (True, False)}
    in_urls = {quote(raw, ""), quote(raw), quote(raw, "!*'()"), quote_plus(raw), quote_plus(raw, "*")}
    in_urls |= {text.replace("~", "%7E") for text in in_urls}
    texts = (
        in_json
        | {text.replace("/", r"\/") for text in in_json}
        | in_urls
        | {_PERCENT_ESCAPE.sub(lambda escape: escape[0].lower(), text) for text in in_urls}
    )
    found = {raw, *(text.encode(errors="surrogateescape") for text in texts)}
    if len(raw) >= _TELLING_BYTES:
        for lead in range(3):  # It may start at any place in a group of three bytes.
            for encode in (base64.b64encode, base64.urlsafe_b64encode):
                found.add(encode(bytes(lead) + raw)[(lead * 4 + 2) // 3 : (lead + len(raw)) * 4 // 3])
    return tuple(sorted(filter(None, found), key=lambda spelling: (-len(spelling), spelling)))


class Scrubber:
    """A mask is never longer than what it hides, so a value that was within its limit stays so."""

    def __init__(self, values: Iterable[str]) -> None:
        self._spellings = sorted(
            {each for value in values for each in spellings(value)}, key=len, reverse=True
        )

    def bytes(self, content: builtins.bytes) -> builtins.bytes:
        for spelling in self._spellings:
            content = content.replace(
                spelling, _MASK if len(spelling) >= len(_MASK) else b"*" * len(spelling)
            )
        return content

    def text(self, text: str) -> str:
        if not self._spellings:
            return text
        content = self.bytes(text.encode(errors="surrogatepass"))
        if len(text.encode("utf-16-le", "surrogatepass")) // 2 >= limits.LOG_LINE_CHARS - 2:
            # It may have been cut in the middle of a secret, and marked with an ellipsis.
            content = content.removesuffix("…".encode())
            content = content[: len(content) - self.unfinished(content)]
        return content.decode(errors="replace")

    def json(self, text: str) -> str:
        """Keeps the shape, except that a number which spells a secret becomes a string."""
        return _JSON_TOKEN.sub(self._token, text) if self._spellings and self._may_hold_one(text) else text

    def _may_hold_one(self, json_text: str) -> bool:
        return "\\" in json_text or any(
            each in json_text.encode(errors="replace") for each in self._spellings
        )

    def _token(self, token: re.Match[str]) -> str:
        text = token[0]
        if token[1]:  # A key is a name from a type, which is no secret.
            return text
        if not text.startswith('"'):
            is_secret = any(len(each) >= _TELLING_BYTES and each in text.encode() for each in self._spellings)
            return '"*"' if is_secret else text
        content = json.loads(text).encode(errors="surrogatepass")
        scrubbed = self.bytes(content)
        return (
            text if scrubbed == content else json.dumps(scrubbed.decode(errors="replace"), ensure_ascii=False)
        )

    def line(self, line: LogLine) -> LogLine:
        return LogLine(line.level, self.text(line.message)) if self._spellings else line

    def ending(self, ending: Ending) -> Ending:
        if not self._spellings:
            return ending
        if isinstance(ending, Returned):
            return Returned(self._result(ending.result))
        return Crashed(self._failure(ending.failure)) if isinstance(ending, Crashed) else ending

    def _result(self, result: Result) -> Result:
        if isinstance(result, Failure):
            return self._failure(result)
        scrubbed = self.json(result.value)
        if result.type is None or scrubbed == result.value:
            return result
        try:
            return replace(result, value=normalise(result.type, scrubbed))
        except TypeMismatch:
            return Failure(
                "uncategorized", "the result holds a secret in a place where its type allows no mask"
            )

    def _failure(self, failure: Failure) -> Failure:
        reason, detail = (text and self.text(text) for text in (failure.reason, failure.detail))
        return Failure(failure.kind, reason, detail)

    def unfinished(self, content: builtins.bytes) -> int:
        """How many of the last bytes could be the start of a secret."""
        lengths = (
            length
            for each in self._spellings
            for length in range(1, len(each))
            if content.endswith(each[:length])
        )
        return max(lengths, default=0)

    def stream(self) -> "ScrubbedStream":
        return ScrubbedStream(self)


class ScrubbedStream:
    def __init__(self, scrubber: Scrubber) -> None:
        self._scrubber = scrubber
        self._held = b""

    def feed(self, chunk: bytes) -> bytes:
        content = self._scrubber.bytes(self._held + chunk)
        safe = len(content) - self._scrubber.unfinished(content)
        self._held = content[safe:]
        return content[:safe]

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return held
