"""Finds the fields of a multipart/form-data body."""

import re
import sys
from email.message import Message

from msgspec import Struct

# The library's own reader takes a backslash for an escape, and cuts Windows paths. Browsers do neither.
_PARAMETER = re.compile(r';\s*([\w*-]+)\s*=\s*(?:"([^"]*)"|([^;\s]*))')
# Browsers escape these three in names, and nothing else.
_ESCAPES = re.compile("%(0A|0D|22)", re.IGNORECASE)


class Part(Struct):
    name: str
    filename: str | None
    type: str
    start: int  # of its content in the body
    end: int


def boundary_of(content_type: str) -> str | None:
    message = Message()
    message["content-type"] = content_type
    return message.get_boundary()


def find_parts(content_type: str, body: bytes) -> list[Part] | None:
    """None if the body is malformed."""
    from python_multipart import MultipartParser  # Only now: it takes long to import.

    if not (boundary := boundary_of(content_type)):
        return None
    found = _Collector(body)
    try:
        parser = MultipartParser(
            boundary.encode(),
            {
                "on_part_begin": found.headers.clear,
                "on_header_field": found.on_header_name,
                "on_header_value": found.on_header_value,
                "on_headers_finished": found.on_headers_finished,
                "on_part_data": found.on_content,
                "on_end": found.on_end,
            },
            # The size of the body is limited already.
            max_header_count=sys.maxsize,
            max_header_size=sys.maxsize,
        )
        parser.logger.disabled = True  # It would quote the body in the server's log.
        parser.write(b" \r\n")  # A preamble of ours: it would refuse one that starts with "-".
        parser.write(body)
    except ValueError:
        return None
    return found.parts if found.is_complete else None


class _Collector:
    """The parser's callbacks. It gets the body in one write, so each header arrives in one piece."""

    def __init__(self, body: bytes) -> None:
        self.parts: list[Part] = []
        self.headers: dict[str, str] = {}
        self.is_complete = False
        self._body = body
        self._header_name = ""
        self._header_start = 0

    def on_header_name(self, data: bytes, start: int, end: int) -> None:
        self._header_name, self._header_start = data[start:end].decode().lower(), start
        self.headers[self._header_name] = ""

    def on_header_value(self, data: bytes, start: int, end: int) -> None:
        self.headers[self._header_name] = data[start:end].decode(errors="replace").strip()

    def on_headers_finished(self) -> None:
        parameters = {
            name.lower(): _ESCAPES.sub(lambda escape: chr(int(escape[1], 16)), quoted or bare)
            for name, quoted, bare in _PARAMETER.findall(self.headers.get("content-disposition", ""))
        }
        if "name" not in parameters:
            raise ValueError("a part has no name")
        start = self._body.index(b"\r\n\r\n", self._header_start) + 4
        content_type = self.headers.get("content-type", "text/plain")
        self.parts.append(Part(parameters["name"], parameters.get("filename"), content_type, start, start))

    def on_content(self, _data: bytes, start: int, end: int) -> None:
        """Content that looked like a boundary comes from another buffer, so only its length is used."""
        self.parts[-1].end += end - start

    def on_end(self) -> None:
        self.is_complete = True
