"""The forms that a secret takes on its way through URLs, JSON, HTML and base64."""

import base64
import html
import json
import re
from functools import lru_cache
from urllib.parse import quote, quote_plus

# Anything shorter occurs by chance: in base64, among digits, or inside a word.
MIN_DISTINCTIVE_BYTES = 6

_PERCENT_ESCAPE = re.compile("%[0-9A-F]{2}")
_JSON_DIALECTS = [
    str.maketrans(escapes)
    for escapes in (
        {},
        {"/": r"\/"},  # PHP
        {each: f"\\u{ord(each):04x}" for each in "<>&"},  # Go
        {each: f"\\u{ord(each):04x}" for each in "<>&='"},  # Gson
        {each: f"\\u{ord(each):04X}" for each in "<>&+'`"},  # .NET
    )
]


def utf8(text: str) -> bytes:
    """A value from the environment may hold bytes that are not UTF-8."""
    return text.encode(errors="surrogateescape")


def is_distinctive(secret: str) -> bool:
    """Whether data that holds this text has it from the secret. A word or a number may just coincide."""
    core = secret.strip()
    is_mixed = bool(re.search("[A-Za-z]", core) and re.search("[0-9]", core))
    return len(core) >= (16 if is_mixed else 32)


@lru_cache(maxsize=1024)
def spellings(secret: str) -> frozenset[bytes]:
    core = secret.strip() or secret  # Servers trim header values, and files end in a line break.
    raw = utf8(core)
    # The second is how most servers read a header, and the third is JSON that is quoted within JSON.
    plain = {core, raw.decode("latin-1"), json.dumps(core, ensure_ascii=False)[1:-1]}
    texts = plain | _in_urls(raw) | {spelling for text in plain for spelling in _in_json(text)}
    texts |= _in_urls(utf8(json.dumps(core, ensure_ascii=False)[1:-1]))
    texts |= {html.escape(core), html.escape(core).replace("&#x27;", "&#39;"), html.escape(core, quote=False)}
    if len(raw) >= MIN_DISTINCTIVE_BYTES:
        texts |= {raw.hex(), raw.hex().upper()}
        for text in _in_base64(raw):
            texts |= {
                text,
                quote(text, ""),
                text.replace("/", r"\/"),
                text.replace("+", "-").replace("/", "_"),
            }
    return frozenset(utf8(text) for text in texts if text)


def _in_json(text: str) -> set[str]:
    escaped = {json.dumps(text, ensure_ascii=as_ascii)[1:-1] for as_ascii in (True, False)}
    return {each.translate(dialect) for each in escaped for dialect in _JSON_DIALECTS}


def _in_urls(raw: bytes) -> set[str]:
    texts = {quote(raw, ""), quote(raw), quote(raw, "!*'()"), quote_plus(raw)}
    texts.add(quote(raw, "!$%&()*+,/:;=?@[\\]^`{|}"))  # as a URL parser leaves it in a query
    texts.add(quote_plus(raw, "*").replace("~", "%7E"))  # as URLSearchParams writes it
    return texts | {_PERCENT_ESCAPE.sub(lambda escape: escape[0].lower(), text) for text in texts}


def _in_base64(raw: bytes) -> set[str]:
    """The characters that depend on it alone, for each place in a group of three bytes where it may start."""
    return {
        base64.b64encode(bytes(lead) + raw).decode()[(lead * 4 + 2) // 3 : (lead + len(raw)) * 4 // 3]
        for lead in range(3)
    }
