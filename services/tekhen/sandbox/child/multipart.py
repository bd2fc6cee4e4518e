"""Finds the fields of a multipart/form-data body."""

import re
from email.message import Message

from msgspec import Struct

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
    if not (boundary := boundary_of(content_type)):
        return None
    delimiter = rb"(?:\A|\r\n)--%b(?:(--)|[ \t]*\r\n)" % re.escape(boundary.encode())
    parts: list[Part] = []
    start = None
    for found in re.finditer(delimiter, body):
        if start is not None:
            if (part := _read_part(body, start, found.start())) is None:
                return None
            parts.append(part)
        if found[1]:
            return parts
        start = found.end()
    return None


def _read_part(body: bytes, start: int, end: int) -> Part | None:
    head_end = body.find(b"\r\n\r\n", start, end)
    if head_end < 0:
        return None
    lines = (line.partition(":") for line in body[start:head_end].decode(errors="replace").split("\r\n"))
    headers = {name.lower(): value.strip() for name, _, value in lines}
    parameters = {
        name.lower(): _ESCAPES.sub(lambda escape: chr(int(escape[1], 16)), quoted or bare)
        for name, quoted, bare in _PARAMETER.findall(headers.get("content-disposition", ""))
    }
    if "name" not in parameters:
        return None
    content_type = headers.get("content-type", "text/plain")
    return Part(parameters["name"], parameters.get("filename"), content_type, head_end + 4, end)
