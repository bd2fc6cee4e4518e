"""Calls a server's webhook listeners as an outside system would."""

import json
import re
import socket
from http.client import HTTPConnection, HTTPResponse
from typing import NamedTuple
from urllib.parse import urlsplit

from tests.harness.waiting import PATIENCE_S


class Answer(NamedTuple):
    status: int
    body: bytes
    headers: object
    reason: str

    @property
    def text(self):
        return self.body.decode()

    @property
    def json(self):
        assert self.headers["Content-Type"].startswith("application/json"), self
        return json.loads(self.body)


class Hooks:
    def __init__(self, server, listener="external"):
        self._server = server
        self._listener = listener

    @property
    def url(self):
        return re.search(rf"listener {self._listener} is at (\S+)\n", self._server.output)[1]

    def send(self, method, path, body=None, headers=None):
        """Returns the open connection, for `answer_on`. A dict is sent as JSON."""
        if isinstance(body, dict):
            body, headers = json.dumps(body), {"Content-Type": "application/json", **(headers or {})}
        connection = HTTPConnection(urlsplit(self.url).netloc, timeout=PATIENCE_S)
        connection.request(method, path, body, headers or {})
        return connection

    def request(self, method, path, body=None, headers=None):
        return answer_on(self.send(method, path, body, headers))

    def get(self, path):
        return self.request("GET", path)

    def post(self, path, body=None, headers=None):
        return self.request("POST", path, body, headers)

    def raw(self, content):
        address = urlsplit(self.url)
        with socket.create_connection((address.hostname, address.port), PATIENCE_S) as connection:
            connection.sendall(content)
            response = HTTPResponse(connection)
            response.begin()
            return _read(response)


def answer_on(connection):
    try:
        return _read(connection.getresponse())
    finally:
        connection.close()


def _read(response):
    return Answer(response.status, response.read(), response.headers, response.reason)
