"""Replies are written by our own code, so their framing is checked with a parser that is not."""

import json
import socket
from http.client import HTTPResponse

import pytest


class Shared:
    """Lets several responses be read, one after another, from one socket."""

    def __init__(self, connection):
        self.file = connection.makefile("rb")

    def makefile(self, mode):
        return self

    def close(self):
        pass

    def __getattr__(self, name):
        return getattr(self.file, name)


def exchange(sidecar, *requests):
    with socket.create_connection(("127.0.0.1", sidecar.port), timeout=30) as connection:
        connection.sendall(b"".join(request + b"\r\nHost: localhost\r\n\r\n" for request in requests))
        stream, replies = Shared(connection), []
        for request in requests:
            response = HTTPResponse(stream, method=request.split()[0].decode())
            response.begin()
            replies.append((response.status, response.read(), response.headers))
        assert stream.read() == b""
        return replies


def test_pipelined_replies_keep_their_bounds(sidecar):
    head, empty, missing, last = exchange(
        sidecar,
        b"HEAD /health/liveness HTTP/1.1",
        b"GET /healthy HTTP/1.1",
        b"GET /nowhere HTTP/1.0\r\nConnection: keep-alive",
        b"GET /health/liveness HTTP/1.1\r\nConnection: close",
    )
    assert (head[:2], head[2]["Content-Length"], head[2]["Content-Type"]) == ((200, b""), "2", "text/plain")
    assert (empty[:2], empty[2]["Content-Length"]) == ((204, b""), None)
    assert (missing[0], missing[2]["Connection"]) == (404, "keep-alive")
    assert (last[:2], last[2]["Connection"]) == ((200, b"OK"), "close")
    assert last[2]["Date"].endswith("GMT")


@pytest.mark.parametrize(
    ("sent", "echoed"), [(b"trip-1", "trip-1"), (b"a\xffb", None), (b"a\xc2\x85b", None)]
)
def test_only_printable_text_is_echoed(sidecar, sent, echoed):
    [(status, _, headers)] = exchange(sidecar, b"GET /health/liveness HTTP/1.0\r\nX-Traceability-Id: " + sent)
    assert (status, headers["X-Traceability-Id"]) == (200, echoed)


def test_a_long_pipeline_is_answered_in_order(sidecar, kafka):
    """It is longer than the server's queue, so its parser stops and must be started again."""
    topic = kafka.create_topic()
    head = (
        f"POST /events/{topic}?format=json HTTP/1.1\r\nHost: localhost\r\nContent-Length: 3\r\n\r\n".encode()
    )
    with socket.create_connection(("127.0.0.1", sidecar.port), timeout=30) as connection:
        connection.sendall(b"".join(b"%b%d" % (head, n) for n in range(100, 250)))
        stream = Shared(connection)
        for offset in range(150):
            (response := HTTPResponse(stream)).begin()
            assert json.loads(response.read())["offsets"] == [{"partition": 0, "offset": offset}]
    assert [int(each.value()) for each in kafka.read(topic)] == list(range(100, 250))


def test_a_body_of_many_small_chunks_does_not_stall_the_next_request(sidecar, kafka):
    """At the last of these the server pauses its parser, which then stops at the next body."""
    topic = kafka.create_topic()
    head = f"POST /events/{topic}?format=json HTTP/1.1\r\nHost: localhost\r\n".encode()
    chunked = b"Transfer-Encoding: chunked\r\n\r\n" + b"1\r\n \r\n" * 2048 + b"1\r\n1\r\n0\r\n\r\n"
    with socket.create_connection(("127.0.0.1", sidecar.port), timeout=10) as connection:
        stream = Shared(connection)
        for rest in chunked, b"Content-Length: 1\r\n\r\n2":
            connection.sendall(head + rest)
            (response := HTTPResponse(stream)).begin()
            assert (response.status, json.loads(response.read())["requestStatus"]) == (200, "OK")


def test_a_declined_upgrade_keeps_its_own_answer(sidecar):
    upgrade = b"GET /health/liveness HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: websocket"
    replies = exchange(sidecar, upgrade, b"GET /healthy HTTP/1.1\r\nConnection: close")
    assert [status for status, _, _ in replies] == [200, 204]
