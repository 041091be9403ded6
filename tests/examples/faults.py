"""A server in front of a sidecar that spoils some requests, as the network or a proxy might."""

import contextlib
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tests.services.client import request
from tests.services.process import HOST


class Fault(NamedTuple):
    status: int | None  # None hangs up
    headers: tuple[tuple[str, str], ...] = ()
    forwarded: bool = False  # the sidecar gets the request, and its answer is lost
    delay_seconds: float = 0


class Attempt(NamedTuple):
    key: str
    body: bytes
    at: float


@contextlib.contextmanager
def faulty(upstream_url, faults):
    """Gives its URL and the attempts so far. Each takes the next fault, and then they pass unharmed."""
    faults, attempts = list(faults), []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            key = self.headers["Idempotency-Key"]
            attempts.append(Attempt(key, body, time.monotonic()))
            fault = faults.pop(0) if faults else None
            if fault is None or fault.forwarded:
                reply = request(self.command, upstream_url, self.path, body, {"Idempotency-Key": key})
            if fault is None:
                self.answer(reply.status, (), reply.body)
                return
            time.sleep(fault.delay_seconds)
            if fault.status is not None:
                self.answer(fault.status, fault.headers, b"injected")

        do_GET = do_POST

        def answer(self, status, headers, body):
            self.send_response(status)
            for header in (*headers, ("Content-Length", str(len(body))), ("Connection", "close")):
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_port}", attempts
        finally:
            server.shutdown()
