"""A blocking client of the REST API. It uses only the standard library, so that commands start quickly."""

import json
import re
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

Shape = dict[str, Any]

_TIMEOUT_S = 60
_PAGE_LENGTH = 200
_REFUSAL_BYTES = 64 << 20  # A failed replay lists its writes.
_TOKEN = re.compile(r"[ -~]+")


class ClientError(Exception):
    """The message is for users."""


class Unreachable(ClientError):
    """No connection could be made, so nothing was sent."""


class Disconnected(ClientError):
    """The connection broke, so a write's outcome is unknown."""


class Refused(ClientError):
    def __init__(self, status: int, message: str, answer: Any = None) -> None:
        super().__init__(message)
        self.status = status
        self.answer = answer  # the body, if it is JSON


def path_of(any_id: str) -> str:
    collection = "delays" if any_id.startswith("Delay_") else "executions"
    return f"/{collection}/{quote(any_id, safe='', errors='replace')}"


def is_finished(execution: Shape) -> bool:
    return bool(execution["pending_state"]["status"] == "finished")


class Client:
    """One connection, for one thread. Without a `token`, `find_token` is asked for each new connection."""

    def __init__(
        self, url: str, token: str | None, find_token: Callable[[socket.socket], str | None] | None = None
    ) -> None:
        if token is not None and not _TOKEN.fullmatch(token):
            raise ClientError("an API token is one line of ASCII text; check how yours is set")
        self.url = url
        self.token = token
        self.has_connected = False
        self._find_token = find_token
        self._found_token: str | None = None
        try:
            parts = urlsplit(url)
            connect = {"http": HTTPConnection, "https": HTTPSConnection}[parts.scheme]
            if not parts.hostname:
                raise ValueError
            self._connection = connect(parts.hostname, parts.port or connect.default_port, timeout=_TIMEOUT_S)
        except (KeyError, ValueError, HTTPException):
            raise ClientError(f"`{url}` is not an API URL; write it as http://HOST:PORT") from None
        self._base = quote(parts.path.rstrip("/"), safe="/%", errors="replace") + "/v1"

    def close(self) -> None:
        self._connection.close()

    def get(self, path: str, **query: object) -> Any:
        return self.request("GET", path, **query)

    def request(self, method: str, path: str, body: str | None = None, **query: object) -> Any:
        """`body` is JSON text, so users' numbers arrive as they were written."""
        with self._exchange(method, path, body, query, "application/json") as response:
            return self._parse(response.read())

    def submit(self, ffqn: str, params: str, execution_id: str | None = None, paused: bool = False) -> str:
        body = f'{{"ffqn":{json.dumps(ffqn)},"paused":{json.dumps(paused)},"params":{params}}}'
        if execution_id is None:
            return str(self.request("POST", "/executions", body)["ok"])
        return str(self.request("PUT", path_of(execution_id), body)["ok"])

    def status(self, execution_id: str) -> Shape:
        return dict(self.get(f"{path_of(execution_id)}/status"))

    def follow_status(self, execution_id: str) -> Iterator[Shape]:
        """The status now and after each change, ending with the finished one."""
        path = f"{path_of(execution_id)}/status"
        with self._exchange("GET", path, None, {"follow": True}, "text/event-stream") as response:
            if self._connection.sock is not None:
                self._connection.sock.settimeout(None)  # An execution may sleep for months.
            for line in response:
                if line.startswith(b"data:") and line.endswith(b"\n"):
                    execution = self._parse(line.removeprefix(b"data:"))
                    yield execution
                    if is_finished(execution):
                        self.close()
                        return
            raise ConnectionResetError("the server ended the stream")

    def pages(
        self, path: str, *, limit: int | None = None, items: str = "", key: str = "cursor", **query: object
    ) -> Iterator[Shape]:
        """A list's items, nearest to the cursor first.

        `items` names the list in the answer if it is wrapped, and `key` an item's cursor.
        """
        parameter = "version" if key == "version" else "cursor"
        while limit is None or limit > 0:
            answer = self.get(path, length=min(limit or _PAGE_LENGTH, _PAGE_LENGTH), **query)
            # Wrapped lists ascend in both directions.
            page = answer[items][:: -1 if query.get("direction") == "older" else 1] if items else answer
            if not page:
                return
            yield from page
            limit = None if limit is None else limit - len(page)
            query |= {parameter: page[-1][key], "including_cursor": False}

    @contextmanager
    def _exchange(
        self, method: str, path: str, body: str | None, query: dict[str, object], accept: str
    ) -> Iterator[HTTPResponse]:
        self._connect()
        headers = {"Accept": accept}
        if token := self.token or self._found_token:
            headers["Authorization"] = f"Bearer {token}"
        if body is not None:
            headers["Content-Type"] = "application/json"
        try:
            target = self._base + path + _query_string(query)
            self._connection.request(method, target, None if body is None else body.encode(), headers)
            response = self._connection.getresponse()
            if response.status >= HTTPStatus.MULTIPLE_CHOICES:
                raise _refusal(response)
            yield response
        except BaseException as error:
            self.close()
            if isinstance(error, OSError | HTTPException):
                raise Disconnected(f"lost the connection to {self.url}: {error}") from error
            raise

    def _connect(self) -> None:
        if self._connection.sock is not None:
            return
        try:
            self._connection.connect()
            if self.token is None and self._find_token is not None:
                self._found_token = self._find_token(self._connection.sock)
        except (OSError, UnicodeError) as error:
            self.close()
            reason = getattr(error, "strerror", None) or error
            raise Unreachable(f"no server answers at {self.url} ({reason})") from error
        self.has_connected = True

    def _parse(self, content: bytes) -> Any:
        try:
            return json.loads(content)
        except ValueError:
            raise ClientError(f"{self.url} does not answer as a Tekhen API does; check the address") from None


def _query_string(query: dict[str, object]) -> str:
    given = {
        name: json.dumps(value) if isinstance(value, bool) else value
        for name, value in query.items()
        if value is not None
    }
    return "?" + urlencode(given, doseq=True, errors="replace") if given else ""


def _refusal(response: HTTPResponse) -> Refused:
    text, answer = response.read(_REFUSAL_BYTES).decode(errors="replace").strip(), None
    if response.headers.get_content_type() == "application/json":
        try:
            answer = json.loads(text)
            return Refused(response.status, str(answer["err"]), answer)
        except (ValueError, KeyError, TypeError):
            pass
    return Refused(response.status, text[:500] or f"{response.status} {response.reason}", answer)
