"""A forwarding server that counts a registry's calls and gives it delays, outages, auth and TLS."""

import contextlib
import json
import socket
import ssl
import tempfile
import threading
import uuid
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import NamedTuple

import trustme

from .client import request
from .process import HOST, free_port
from .registry import CONTENT_TYPE


class Call(NamedTuple):
    method: str
    path: str  # As it was sent: prefix, escapes and query included.


class RegistryProxy:
    """These attributes may be changed while it runs:

    delay          seconds to wait before each answer
    status         answer every call with this status instead of forwarding it
    authorization  answer 401 unless the Authorization header is exactly this
    required       a dict of other headers, without which it answers 401
    denied         answer 403 for a path that holds this text
    retry_after    the Retry-After header of answers that are not 200
    prefix         serve only under this path, such as /contexts/.ctx; `url` includes it, `origin` does not

    It gives each schema a GUID if the registry does not, as Confluent's has done since 8.0.

    With `tls`, clients trust `ca_file`. With `client_certificate` they must also present
    `client_cert_file` and `client_key_file`. `rotate_certificates` replaces them all.
    """

    def __init__(self, upstream_url, *, prefix="", authorization=None, tls=False, client_certificate=False):
        self.upstream_url = upstream_url
        self.prefix = prefix
        self.authorization = authorization
        self.delay = 0
        self.status = None
        self.required = {}
        self.denied = None
        self.retry_after = None
        self._by_guid = {}
        self.calls = []
        self.port = free_port()
        self._server = None
        self._folder = None
        self._tls = self._make_certificates(client_certificate) if tls or client_certificate else None
        self.origin = f"{'https' if self._tls else 'http'}://{HOST}:{self.port}"

    @property
    def url(self):
        return self.origin + self.prefix

    def start(self):
        if self._server is None:
            self._server = _Server(self, self._tls)
            threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def stop(self):
        """Refuse new connections and drop the open ones, until the next `start`."""
        if self._server is not None:
            self._server.stop()
            self._server = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
        if self._folder:
            self._folder.cleanup()

    def answer(self, method, path, headers, body):
        """The status, content type and body for one call."""
        if self.authorization is not None and headers["Authorization"] != self.authorization:
            return _error(401, "Unauthorized")
        if any(headers[name] != value for name, value in self.required.items()):
            return _error(401, "Unauthorized")
        if self.denied is not None and self.denied in path:
            return _error(403, "User is denied operation Read on Subject", 40301)
        if self.status is not None:
            return _error(self.status, "The proxy was told to fail")
        if not path.startswith(self.prefix + "/"):
            return _error(404, "HTTP 404 Not Found")
        forwarded = {name: headers[name] for name in ("Accept", "Content-Type")}
        reply = request(method, self.upstream_url, path.removeprefix(self.prefix), body or None, forwarded)
        if "/schemas/guids/" in path and (known := self._by_guid.get(path.rpartition("/")[2])):
            return 200, CONTENT_TYPE, known
        content = (
            self._with_guid(reply.json) if reply.status == 200 and b'"schema"' in reply.body else reply.body
        )
        return reply.status, reply.headers.get("Content-Type", CONTENT_TYPE), content

    def rotate_certificates(self):
        """Open connections are dropped, and new ones need the files of a new authority."""
        self.stop()
        self._tls = self._make_certificates(self._tls.verify_mode == ssl.CERT_REQUIRED)
        self.start()

    def _with_guid(self, document):
        if "schema" in document and "guid" not in document:
            document["guid"] = guid = str(uuid.uuid5(uuid.NAMESPACE_OID, document["schema"]))
            kept = {name: document.get(name) for name in ("guid", "schema", "schemaType", "references")}
            self._by_guid[guid] = json.dumps(kept).encode()
        return json.dumps(document).encode()

    def _make_certificates(self, client_certificate):
        self._folder = self._folder or tempfile.TemporaryDirectory(prefix="test-proxy-")

        def save(name, pem):
            path = str(Path(self._folder.name, name))
            pem.write_to_path(path)
            return path

        authority = trustme.CA()
        self.ca_file = save("ca.pem", authority.cert_pem)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(HOST, "localhost").configure_cert(context)
        if client_certificate:
            client = authority.issue_cert("client.test")
            self.client_cert_file = save("client.pem", client.cert_chain_pems[0])
            self.client_key_file = save("client.key", client.private_key_pem)
            authority.configure_trust(context)
            context.verify_mode = ssl.CERT_REQUIRED
        return context


def _error(status, message, code=None):
    return status, CONTENT_TYPE, json.dumps({"error_code": code or status, "message": message}).encode()


class _Server(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, proxy, tls):
        super().__init__((HOST, proxy.port), _Handler)
        self.proxy = proxy
        self.stopped = threading.Event()
        self._tls = tls
        self._connections = set()

    def get_request(self):
        connection, address = super().get_request()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        if self._tls:
            # The first read shakes hands, so a stalled client holds up only its own thread.
            connection = self._tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        self._connections.add(connection)
        return connection, address

    def finish_request(self, connection, address):
        with contextlib.suppress(OSError):  # Hang-ups and refused handshakes are what tests come for.
            super().finish_request(connection, address)
        self._connections.discard(connection)

    def stop(self):
        self.shutdown()
        self.server_close()
        for connection in self._connections.copy():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.stopped.set()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def forward(self):
        proxy = self.server.proxy
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = self.requestline.split()[1]  # `self.path` has lost any doubled leading slash.
        proxy.calls.append(Call(self.command, path))
        if self.server.stopped.wait(proxy.delay):
            self.close_connection = True
            return
        status, content_type, answer = proxy.answer(self.command, path, self.headers, body)
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(answer)))
        if status != 200 and proxy.retry_after is not None:
            self.send_header("Retry-After", proxy.retry_after)
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_POST = do_PUT = do_DELETE = forward

    def log_message(self, *_):
        pass
