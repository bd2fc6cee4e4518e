"""HTTP messages between the sandbox and the server. Header values are byte strings, held as Latin-1 text."""

from msgspec import Struct

FETCHES_IN_FLIGHT = 64  # for each run
# Of one request or response that the code makes, and of all the requests that a run has in flight.
MESSAGE_BYTES = 64 << 20
HOP_BY_HOP = frozenset(
    [
        "connection",
        "expect",
        "keep-alive",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    ]
)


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


def size_of(message: HttpRequest | HttpResponse) -> int:
    head = sum(len(name) + len(value) for name, value in message.headers)
    line = message.method if isinstance(message, HttpRequest) else message.status_text
    return len(line) + len(message.url) + head + len(message.body)
