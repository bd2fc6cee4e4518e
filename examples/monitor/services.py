"""Three services to watch: one healthy, one that needs a second try, and one that is down."""

from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import cycle

ANSWERS = {
    "/shop": cycle([(200, "fine")]),
    "/search": cycle([(503, "warming up"), (200, "fine")]),
    "/mail": cycle([(500, "<b>disk full</b>")]),
}


class Service(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        status, text = next(ANSWERS.get(self.path, iter([(404, "unknown")])))
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())


HTTPServer(("127.0.0.1", 8103), Service).serve_forever()
