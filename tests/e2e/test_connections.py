"""Callers that half-close, wait for 100 Continue, or come in a crowd."""

import json
import resource
import socket
import ssl
import subprocess
import sys
from contextlib import ExitStack, suppress
from http.client import HTTPResponse

import pytest
import trustme

from tests.e2e.tallies import metric, texts, values
from tests.services.client import request
from tests.services.process import HOST, accepts_connections, free_port, wait_until


def head(topic, length, *lines):
    fields = "".join(f"{line}\r\n" for line in (f"Content-Length: {length}", *lines))
    return f"POST /producers/{topic} HTTP/1.1\r\nHost: localhost\r\n{fields}\r\n".encode()


def posting(topic, *written):
    body = json.dumps(texts(*written)).encode()
    return head(topic, len(body)) + body


def connect(sidecar):
    return socket.create_connection((HOST, sidecar.port), timeout=30)


def answer(caller):
    response = HTTPResponse(caller)
    response.begin()
    return response.status, response.read().decode(), response.headers


def test_a_caller_that_half_closes_gets_every_answer(sidecar, kafka):
    topic = kafka.create_topic()
    with connect(sidecar) as caller:
        caller.sendall(posting(topic, "a") + posting(topic, "b", "c"))
        caller.shutdown(socket.SHUT_WR)
        assert caller.makefile("rb").read().count(b"HTTP/1.1 200") == 2
    assert values(kafka, topic) == ["a", "b", "c"]


def test_a_body_that_a_half_close_cuts_short_is_refused_even_if_it_parses(sidecar, kafka):
    topic, body = kafka.create_topic(), json.dumps(texts("a")).encode()
    with connect(sidecar) as caller:
        caller.sendall(head(topic, len(body) + 1) + body)
        caller.shutdown(socket.SHUT_WR)
        status, text, _ = answer(caller)
    assert (status, "cut short" in text) == (400, True)
    assert values(kafka, topic) == []


def test_over_tls_a_half_close_is_answered_and_large_bodies_arrive_whole(start_sidecar, kafka, tmp_path):
    authority, topic, file = trustme.CA(), kafka.create_topic(), tmp_path / "server.pem"
    authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(file)
    sidecar = start_sidecar("--kafka", kafka.servers, config={"tls": {"cert_file": str(file)}})
    context = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
    sent = [str(n).ljust(500, "x") for n in range(3000)]
    with context.wrap_socket(connect(sidecar), server_hostname=HOST) as caller:
        caller.sendall(posting(topic, *sent))
        socket.socket.shutdown(caller, socket.SHUT_WR)  # the wrapper's own would stop decrypting
        status, text, _ = answer(caller)
    assert (status, len(json.loads(text)["offsets"])) == (200, 3000)
    assert values(kafka, topic) == sent


def test_an_early_refusal_of_100_continue_ends_the_connection(sidecar, kafka):
    topic = kafka.create_topic()
    with connect(sidecar) as caller:
        caller.sendall(head(f"{topic}?dryRan=true", 20, "Expect: 100-continue"))
        status, _, headers = answer(caller)
        assert (status, headers["Connection"]) == (400, "close")
    with connect(sidecar) as caller:
        body = json.dumps(texts("a")).encode()
        caller.sendall(head(topic, len(body), "Expect: 100-continue"))
        assert caller.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        caller.sendall(body)
        assert answer(caller)[0] == 200


def test_a_burst_does_not_overshoot_max_connections(start_sidecar, kafka):
    sidecar = start_sidecar("--kafka", kafka.servers, config={"limits": {"max_connections": 5}})
    with ExitStack() as held:
        callers = [held.enter_context(connect(sidecar)) for _ in range(100)]
        for caller in callers:
            caller.sendall(b"GET /health/liveness HTTP/1.1\r\nHost: localhost\r\n\r\n")
        statuses = [answer(caller)[0] for caller in callers]
    assert 0 < statuses.count(200) <= 5
    assert statuses.count(429) == 100 - statuses.count(200)


def test_connections_leave_descriptors_for_the_broker(start_sidecar, kafka):
    topic, sidecar = kafka.create_topic(), start_sidecar("--kafka", kafka.servers)
    with ExitStack() as held:
        first = held.enter_context(connect(sidecar))
        first.sendall(posting(topic, "a"))
        assert answer(first)[0] == 200
        resource.prlimit(sidecar.pid, resource.RLIMIT_NOFILE, (256, 256))
        for _ in range(300):
            held.enter_context(connect(sidecar))
        wait_until(lambda: "file descriptors" in sidecar.log(), "a warning")
        first.sendall(posting(f"{topic}?atomic=true", "b"))
        assert answer(first)[0] == 200


def test_stalled_uploads_and_headers_do_not_starve_a_small_request(start_sidecar, kafka):
    topic, sidecar = kafka.create_topic(), start_sidecar("--kafka", kafka.servers)
    with ExitStack() as held:
        for size in [8 << 20] * 6 + [1 << 20] * 8:
            with suppress(OSError):
                held.enter_context(connect(sidecar)).sendall(head(topic, size) + b" " * (size - 10))
        for _ in range(30):
            with suppress(OSError):
                lines = [f"X-{n}: {'x' * 30_000}" for n in range(100)]
                held.enter_context(connect(sidecar)).sendall(head(topic, 1, *lines)[:-2])
        assert sidecar.post(f"/producers/{topic}", texts("a")).status == 200
        assert metric(sidecar, "sidecar_memory_charged_bytes") <= 200 << 20
    wait_until(lambda: metric(sidecar, "sidecar_memory_charged_bytes") < 90 << 20, "the memory to come back")


def test_uploads_that_use_up_one_topics_share_leave_anothers(start_sidecar, kafka):
    topic, sidecar = kafka.create_topic(), start_sidecar("--kafka", kafka.servers)
    with ExitStack() as held:
        for size in [4 << 20] * 8 + [1 << 20] * 4 + [100_000] * 12:
            with suppress(OSError):
                held.enter_context(connect(sidecar)).sendall(head("busy", size) + b" " * (size - 10))
        caller, body = held.enter_context(connect(sidecar)), json.dumps(texts("x" * 300_000)).encode()
        caller.sendall(head(topic, len(body), "Expect: 100-continue"))
        assert caller.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        caller.sendall(body)
        assert answer(caller)[0] == 200


@pytest.mark.parametrize("reader", ["gone", "stalled"])
def test_a_log_collector_that_fails_changes_no_answer(kafka, reader):
    topic, port = kafka.create_topic(), free_port()
    command = [sys.executable, "-m", "sidecar", "serve", "--port", str(port), "--kafka", kafka.servers]
    settings = {"SIDECAR_AUDIT_TARGET": "log", "SIDECAR_LOG_LEVEL": "debug"}
    with subprocess.Popen(command, env=settings, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            wait_until(lambda: accepts_connections(port), "the sidecar")
            if reader == "gone":
                process.stdout.close()
                process.stderr.close()
            url, path, sent = f"http://{HOST}:{port}", f"/producers/{topic}", list(map(str, range(10_000)))
            for key in "112345":
                assert request("POST", url, path, texts(*sent), {"Idempotency-Key": key}).status == 200
            assert {request("POST", url, path, texts(1)).status for _ in range(400)} == {400}
            assert len(kafka.read(topic)) == 50_000
            dropped = "\nsidecar_audit_dropped_total 0.0"
            wait_until(lambda: dropped not in request("GET", url, "/metrics").text, "drops to be counted")
            process.terminate()
            assert process.wait(30) == 0
        finally:
            process.kill()
