"""A payment provider like a real one: it signs its callbacks, repeats them, and may call early."""

import hmac
import json
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import Request, urlopen

LIMIT_CENTS = 10_000


def call_back(verdict: dict[str, str], times: int) -> None:
    body = json.dumps(verdict).encode()
    signature = hmac.new(os.environ["PROVIDER_KEY"].encode(), body, "sha256").hexdigest()
    for _ in range(60):
        try:
            urlopen(Request("http://127.0.0.1:9090/payments", body, {"X-Signature": signature})).close()
        except OSError:
            time.sleep(1)
            continue
        if (times := times - 1) == 0:
            return


class Provider(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        charge = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        order, cents = charge["order"], charge["cents"]
        outcome = {"receipt": f"receipt R-{order}"} if cents <= LIMIT_CENTS else {"declined": "card declined"}
        if cents % 2:  # before it has even answered the request
            call_back({"order": order, **outcome}, times=1)
        self.send_response(202)
        self.end_headers()
        threading.Thread(target=call_back, args=[{"order": order, **outcome}, 2]).start()


ThreadingHTTPServer(("127.0.0.1", 8101), Provider).serve_forever()
