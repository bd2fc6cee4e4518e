"""Users' text inside an error message: short, on one line, and inert in a terminal."""

import json
import re

_SHOWN_CHARS = 60
# What JSON leaves unescaped but a terminal acts on, or UTF-8 cannot hold.
_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def cut(text: str, limit: int = _SHOWN_CHARS) -> str:
    return text if len(text) <= limit else text[:limit] + "..."


def quote(text: str, limit: int = _SHOWN_CHARS) -> str:
    quoted = json.dumps(cut(text, limit), ensure_ascii=False)
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", quoted)
