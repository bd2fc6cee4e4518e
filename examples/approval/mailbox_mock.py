"""The manager's mailbox: POST delivers a message, and GET waits for the next one."""

from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import SimpleQueue

messages: SimpleQueue[bytes] = SimpleQueue()


class Mailbox(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        messages.put(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(204)
        self.end_headers()

    def do_GET(self) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(messages.get())


ThreadingHTTPServer(("127.0.0.1", 8102), Mailbox).serve_forever()
