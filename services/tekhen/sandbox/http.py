"""HTTP messages as they cross the sandbox's wall. Header values are byte strings, held as Latin-1 text."""

from msgspec import Struct


class HttpRequest(Struct, frozen=True):
    method: str
    url: str
    headers: list[tuple[str, str]]
    body: bytes


class HttpResponse(Struct, frozen=True):
    status: int
    status_text: str
    headers: list[tuple[str, str]]
    body: bytes
    url: str = ""
