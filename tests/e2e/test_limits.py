import gzip
import json
import socket
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import pytest

from tests.e2e.tallies import metric, post_together, texts, values
from tests.services.process import wait_until
from tests.services.sidecar import Sidecar

LIMITS = {"max_body_bytes": 1_000_000, "max_records": 100, "max_schema_bytes": 1000, "body_timeout": 0.5}


@pytest.fixture(scope="module")
def limited(kafka, registry):
    with Sidecar("--kafka", kafka.servers, "--registry", registry.url, config={"limits": LIMITS}) as sidecar:
        yield sidecar


GZIP = {"Content-Encoding": "gzip"}
SMALL = json.dumps(texts("a")).encode()


@pytest.mark.parametrize(
    ("body", "headers", "status", "mentions"),
    [
        (texts("x" * 1_000_000), {}, 413, "max_body_bytes"),
        (gzip.compress(b" " * 50_000_000, mtime=0), GZIP, 413, "max_body_bytes"),
        (texts(*"x" * 101), {}, 413, "max_records"),
        ('{"records":[' + "{}," * 300_000 + "{}]}", {}, 413, "max_records"),
        (
            {"valueFormat": "avro", "valueSchema": " " * 1001, "records": [{"value": 1}]},
            {},
            413,
            "max_schema_bytes",
        ),
        (gzip.compress(SMALL, mtime=0)[:-6], GZIP, 400, "cut short"),
        (SMALL, GZIP, 400, "not valid gzip"),
        (SMALL, {"Content-Encoding": "br"}, 415, "use gzip"),
        (SMALL, {"Idempotency-Key": "k" * 256}, 400, "255"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_past_a_limit_nothing_is_written(limited, kafka, body, headers, status, mentions):
    topic = kafka.create_topic()
    reply = limited.post(f"/producers/{topic}", body, headers)
    assert reply.status == status
    assert mentions in reply.json["description"]
    assert kafka.read(topic) == []
    assert metric(limited, "sidecar_bytes_in_flight") == 0


def test_at_the_limits_a_request_is_taken(limited, kafka):
    topic = kafka.create_topic()
    body = json.dumps(texts(*"x" * 100)).ljust(1_000_000).encode()
    halves = gzip.compress(body[:500]) + gzip.compress(body[500:])
    assert limited.post(f"/producers/{topic}", body).status == 200
    assert limited.post(f"/producers/{topic}", halves, GZIP).status == 200
    assert len(kafka.read(topic)) == 200


def test_defaults_cannot_blow_a_small_body_up(limited, kafka, registry):
    topic = kafka.create_topic()
    field = {"name": "padding", "type": "string", "default": "x" * 50_000}
    registry.register(f"{topic}-value", json.dumps({"type": "record", "name": "Padded", "fields": [field]}))
    reply = limited.post(f"/producers/{topic}", {"records": [{"value": {}}] * 100})
    assert (reply.status, "once encoded" in reply.text) == (413, True)


def test_a_stalled_sender_is_let_go(limited):
    with socket.create_connection(("127.0.0.1", limited.port), timeout=30) as caller:
        caller.sendall(b"POST /producers/t HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100\r\n\r\n{")
        assert caller.recv(1000).startswith(b"HTTP/1.1 408")


@pytest.mark.parametrize(
    "limit", [{"max_requests_in_flight": 3}, {"max_records_in_flight": 60}, {"max_bytes_in_flight": 5000}]
)
def test_a_full_queue_is_a_429_that_writes_nothing(start_sidecar, kafka, limit):
    topic = kafka.create_topic()
    config = {"kafka": {"servers": kafka.servers, "properties": {"linger.ms": 1000}}, "limits": limit}
    sidecar = start_sidecar(config=config)
    replies = post_together(sidecar, [(f"/producers/{topic}", texts(*[str(n)] * 20)) for n in range(20)])
    assert {status for status, _ in replies} == {200, 429}
    assert all(next(iter(limit)) in reply["description"] for status, reply in replies if status == 429)
    assert set(values(kafka, topic)) == {str(n) for n, (status, _) in enumerate(replies) if status == 200}
    assert sidecar.post(f"/producers/{topic}", texts(*"x" * 500)).status == 200  # alone, it always fits


def test_a_connection_past_the_limit_gets_a_429(start_sidecar, kafka):
    topic = kafka.create_topic()
    sidecar = start_sidecar("--kafka", kafka.servers, config={"limits": {"max_connections": 2}})
    with ExitStack() as held:
        for _ in range(2):
            caller = held.enter_context(closing(HTTPConnection("127.0.0.1", sidecar.port)))
            caller.request("GET", "/health/liveness")
            assert caller.getresponse().status == 200
        reply = sidecar.post(f"/producers/{topic}", texts("x" * 500_000))
        assert (reply.status, reply.headers["Retry-After"]) == (429, "1")
        assert "max_connections" in reply.json["description"]
    wait_until(lambda: sidecar.post(f"/producers/{topic}", texts("a")).status == 200, "room")
    assert values(kafka, topic) == ["a"]


def test_a_stalled_upload_gives_its_room_back(start_sidecar, kafka):
    topic = kafka.create_topic()
    sidecar = start_sidecar("--kafka", kafka.servers, config={"limits": {"max_bytes_in_flight": 1000}})
    with socket.create_connection(("127.0.0.1", sidecar.port)) as caller:
        caller.sendall(b"POST /producers/t HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000\r\n\r\n{")
        wait_until(lambda: metric(sidecar, "sidecar_bytes_in_flight") == 1, "room", seconds=20)
        assert sidecar.post(f"/producers/{topic}", texts("a")).status == 200
    wait_until(lambda: metric(sidecar, "sidecar_bytes_in_flight") == 0, "the rest")


def test_a_sprawling_value_is_refused_but_commas_in_text_are_not(sidecar, kafka, registry):
    topic = kafka.create_topic()
    registry.register(f"{topic}-value", '{"type":"array","items":"string"}')
    reply = sidecar.post(f"/producers/{topic}", {"records": [{"value": []}, {"value": [""] * 500_001}]})
    assert reply.status == 413
    assert "records[1].value" in reply.text and "max_elements" in reply.text
    assert sidecar.post(f"/producers/{topic}", {"records": [{"value": ['"' + "," * 600_000]}]}).status == 200
    assert len(kafka.read(topic)) == 1
