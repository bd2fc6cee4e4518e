"""`fetch`, on the server's side: one pool of connections, and a visit to it for each run."""

import time
from collections.abc import Iterable
from typing import Self

import aiohttp
from msgspec.structs import replace
from yarl import URL

from tekhen.core import limits
from tekhen.core.values import HttpTrace
from tekhen.deployment.access import Access
from tekhen.outbound.placeholders import Placeholders
from tekhen.outbound.policy import Permit, Target
from tekhen.outbound.scrubbing import Scrubber
from tekhen.sandbox.jobs import HostError, HttpRequest, HttpResponse

RESPONSE_BYTES = 32 << 20
_HEADER_BYTES = 64 << 10
# The connection and the framing are the server's. So is the encoding: one it cannot undo would hide an echo.
_OWN_HEADERS = frozenset(
    {
        "accept-encoding",
        "connection",
        "content-length",
        "expect",
        "host",
        "keep-alive",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    }
)


class Outbound:
    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_exception: object) -> None:
        if self._session is not None:
            await self._session.close()

    @property
    def session(self) -> aiohttp.ClientSession:
        """It has no cookies, proxy or timeout of its own. Runs bound their requests in number and time."""
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(),
                headers={"User-Agent": "tekhen", "Accept-Encoding": "gzip, deflate"},
                skip_auto_headers=["Content-Type"],
                max_line_size=_HEADER_BYTES,
                max_field_size=_HEADER_BYTES,
            )
        return self._session

    def visit(self, access: Access, secret_values: Iterable[str]) -> "Visit":
        return Visit(self, access, Scrubber(secret_values))


class Visit:
    def __init__(self, outbound: Outbound, access: Access, scrubber: Scrubber) -> None:
        self.scrubber = scrubber
        self.traces: list[HttpTrace] = []
        self._outbound = outbound
        self._access = access
        self._placeholders = Placeholders(access.secrets)
        self.env = {**self._placeholders.by_name, **access.exposed}

    async def fetch(self, request: HttpRequest) -> HttpResponse:
        number = len(self.traces)
        if number < limits.HTTP_TRACES:
            method, uri = (
                self.scrubber.text(text)[: limits.HTTP_TRACE_CHARS] for text in (request.method, request.url)
            )
            self.traces.append(HttpTrace(_now_us(), method, uri))
        try:
            response = await self._exchange(request)
        except HostError as error:
            self._finish_trace(number, error.message[: limits.HTTP_TRACE_CHARS])
            raise
        self._finish_trace(number, response.status)
        return response

    def _finish_trace(self, number: int, outcome: int | str) -> None:
        if number < limits.HTTP_TRACES:
            self.traces[number] = replace(self.traces[number], finished_us=_now_us(), outcome=outcome)

    async def _exchange(self, request: HttpRequest) -> HttpResponse:
        target = Target.parse(request.method, request.url)
        permit, fill = Permit(self._access, target), self._placeholders
        in_headers = permit.secrets_for("headers")
        headers = [
            (name, _header_text(fill.fill_header(name, value.encode("latin-1"), in_headers)))
            for name, value in request.headers
            if name.lower() not in _OWN_HEADERS
        ]
        query, body = target.query, request.body
        if in_query := permit.secrets_for("params"):
            query = fill.fill_query(query, in_query)
        if in_body := permit.secrets_for("body"):
            content_type = next((value for name, value in headers if name.lower() == "content-type"), "")
            body = fill.fill_body(body, content_type, in_body)
        try:
            # Built from its parts, so that no second parser gets to read it another way.
            url = URL.build(
                scheme=target.scheme,
                authority=target.authority,
                path=target.path,
                query_string=query,
                encoded=True,
            )
            async with self._outbound.session.request(
                target.method, url, headers=headers, data=body or None, allow_redirects=False
            ) as response:
                return await self._read(response, request.url.partition("#")[0])
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise HostError("network", f"fetch failed: {target.authority}: {_cause(error)}") from None

    async def _read(self, response: aiohttp.ClientResponse, url: str) -> HttpResponse:
        body = bytearray()
        async for chunk in response.content.iter_any():
            body += chunk
            if len(body) > RESPONSE_BYTES:
                raise _too_large()
        is_decoded = response.headers.get("Content-Encoding", "").lower() in ("gzip", "deflate", "br", "zstd")
        headers = [
            (self._hidden(name).decode("latin-1").lower(), self._hidden(value).decode("latin-1"))
            for name, value in response.raw_headers
            # Once the body is decompressed these are untrue, and a webhook may pass the response on.
            if not (is_decoded and name.lower() in (b"content-encoding", b"content-length"))
        ]
        reason = self._hidden((response.reason or "").encode(errors="surrogateescape")).decode("latin-1")
        return HttpResponse(response.status, reason, headers, self._hidden(bytes(body)), url)

    def _hidden(self, content: bytes) -> bytes:
        hidden = self._placeholders.hide(content, RESPONSE_BYTES)
        if hidden is None:
            raise _too_large()
        return hidden


def _too_large() -> HostError:
    return HostError("network", f"fetch failed: the response is over the limit of {RESPONSE_BYTES} bytes")


def _header_text(value: bytes) -> str:
    """aiohttp writes header values as UTF-8."""
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.decode("latin-1")


def _cause(error: Exception) -> str:
    """aiohttp's own messages quote the filled-in URL, or what the server sent."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"untrusted certificate ({getattr(error.certificate_error, 'verify_message', 'invalid')})"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "the name does not resolve"
    if isinstance(error, aiohttp.ClientSSLError):
        return "the TLS handshake failed"
    if isinstance(error, aiohttp.ClientConnectorError):
        return "cannot connect"
    if isinstance(error, aiohttp.ClientConnectionError | OSError):
        return "the connection was closed"
    return (
        "the request cannot be sent"
        if isinstance(error, ValueError)
        else "the response is malformed or cut short"
    )


def _now_us() -> int:
    return time.time_ns() // 1000
