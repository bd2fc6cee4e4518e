"""An outside system on loopback, which records all that reaches it."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tests.harness.ports import free_port


class Seen(NamedTuple):
    method: str
    target: str
    headers: object
    body: bytes


class MockHttp(ThreadingHTTPServer):
    """`respond(seen)` gives the status, headers and body, or None to hang until the mock closes."""

    daemon_threads = True

    def __init__(self, respond=lambda _seen: (200, {}, b"ok")):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.respond = respond
        self.connections = 0
        self.requests = []
        self.closing = threading.Event()
        super().__init__(("127.0.0.1", self.port), _Handler)

    def process_request(self, request, client_address):
        self.connections += 1
        super().process_request(request, client_address)

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        seen = Seen(self.command, self.path, self.headers, body)
        self.server.requests.append(seen)
        response = self.server.respond(seen)
        if response is None:
            self.server.closing.wait()
            return
        status, headers, content = response
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def log_message(self, *_):
        pass
