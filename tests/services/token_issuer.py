"""An OAuth 2 issuer that grants client credentials."""

import json
import threading
from base64 import b64decode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote_plus

from .process import HOST


class TokenIssuer:
    """`secret`, `expires_in`, `status` and `make_token` may be changed while it runs."""

    client_id = "orders:sidecar"

    def __init__(self):
        self.secret = "s3cret +/&"
        self.expires_in = 3600
        self.status = None  # answer every call with this instead
        self.forms = []  # of every call
        self.make_token = lambda: f"token-{len(self.forms)}"

    def __enter__(self):
        self._server = ThreadingHTTPServer((HOST, 0), _Handler)
        self._server.issuer = self
        self.url = f"http://{HOST}:{self._server.server_port}/token"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, authorization, form):
        self.forms.append(form)
        client = b64decode(authorization.removeprefix("Basic ")).decode().split(":")
        if self.status is not None:
            return self.status, {}
        if list(map(unquote_plus, client)) != [self.client_id, self.secret]:
            return 401, {"error": "invalid_client", "error_description": f"not {client[-1]}"}
        return 200, {"access_token": self.make_token(), "token_type": "Bearer", "expires_in": self.expires_in}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        status, answer = self.server.issuer.answer(self.headers.get("Authorization", ""), form)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass
