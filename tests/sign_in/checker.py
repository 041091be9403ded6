"""Judges the tokens that a broker is shown, without the libraries that made them."""

import hashlib
import hmac
import json
import threading
import time
from base64 import urlsafe_b64decode
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, urlsplit

import jwt

from tests.services.process import HOST

JWT_KEY = b"a secret for signing test tokens"
AWS_KEY_ID, AWS_SECRET, AWS_REGION = "AKIAMADEUP", "a-made-up-secret", "eu-west-3"
GOOGLE_ACCOUNT = "orders@made-up.iam.gserviceaccount.com"


def signed(principal, seconds=3600):
    return jwt.encode({"sub": principal, "exp": int(time.time() + seconds)}, JWT_KEY, "HS256")


class Checker:
    def __init__(self):
        self.extensions = set()
        self.revoked = set()  # principals and tokens

    def __enter__(self):
        self._server = ThreadingHTTPServer((HOST, 0), _Handler)
        self._server.checker = self
        self.url = f"http://{HOST}:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def judge(self, token):
        """The principal and the expiry in milliseconds, or nothing."""
        try:
            principal, expires_at = (_from_aws if "." not in token else _from_jwt)(token)
        except (AssertionError, KeyError, ValueError, jwt.PyJWTError):
            return ""
        return "" if self.revoked & {principal, token} else f"{principal} {int(expires_at * 1000)}"


def _decoded(text):
    return urlsafe_b64decode(text + "==").decode()


def _from_jwt(token):
    header, claims, signature = token.split(".")
    if json.loads(_decoded(header)) != {"typ": "JWT", "alg": "GOOG_OAUTH2_TOKEN"}:
        claims = jwt.decode(token, JWT_KEY, ["HS256"])
        return claims["sub"], claims["exp"]
    claims, (principal, expires_at) = json.loads(_decoded(claims)), _from_jwt(_decoded(signature))
    assert (claims["sub"], claims["scope"]) == (principal, "kafka") and abs(claims["exp"] - expires_at) < 60
    return principal, expires_at


def _from_aws(token):
    """A URL that is presigned with Signature Version 4."""
    url = urlsplit(_decoded(token))
    query = dict(parse_qsl(url.query))
    signature, _ = query.pop("X-Amz-Signature"), query.pop("User-Agent")
    signed_at = query["X-Amz-Date"]
    scope = f"{signed_at[:8]}/{AWS_REGION}/kafka-cluster/aws4_request"
    assert (query["Action"], query["X-Amz-Credential"]) == ("kafka-cluster:Connect", f"{AWS_KEY_ID}/{scope}")
    canonical = "&".join(f"{name}={quote(value, safe='')}" for name, value in sorted(query.items()))
    request = f"GET\n/\n{canonical}\nhost:{url.netloc}\n\nhost\n{hashlib.sha256().hexdigest()}"
    text = f"AWS4-HMAC-SHA256\n{signed_at}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
    key = f"AWS4{AWS_SECRET}".encode()
    for part in (*scope.split("/"), text):
        key = hmac.digest(key, part.encode(), "sha256")
    assert key.hex() == signature
    return AWS_KEY_ID, datetime.fromisoformat(signed_at).timestamp() + int(query["X-Amz-Expires"])


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        checker, body = self.server.checker, self.rfile.read(int(self.headers["Content-Length"])).decode()
        if self.path == "/extension":
            checker.extensions.add(body)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(checker.judge(body).encode() if self.path == "/token" else b"")

    def log_message(self, *_):
        pass
