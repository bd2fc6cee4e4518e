"""Stands in for a language model: it looks up two things, and then answers."""

import json
import os
from http.server import BaseHTTPRequestHandler, HTTPServer

TERMS = ["the lighthouse", "the water tower"]


class Model(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        _question, *facts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        move = {"look_up": TERMS[len(facts)]} if len(facts) < len(TERMS) else {"answer": ", and ".join(facts)}
        self.send_response(
            200 if self.headers["Authorization"] == f"Bearer {os.environ['MODEL_KEY']}" else 401
        )
        self.end_headers()
        self.wfile.write(json.dumps(move).encode())


HTTPServer(("127.0.0.1", 8104), Model).serve_forever()
