"""Access through a running sidecar, with real Kafka behind it."""

import base64
import socket
from contextlib import suppress

import pytest

from tests.services.process import HOST, wait_until
from tests.services.sidecar import Sidecar
from tests.web.access.issuer import CLAIMS_SETTINGS, Signer

SIGNER = Signer(algorithm="RS256")


def records(*values):
    return {"valueFormat": "string", "records": [{"value": value} for value in values]}


def send_raw(sidecar, text):
    with socket.create_connection((HOST, sidecar.port), timeout=20) as connection, suppress(ConnectionError):
        connection.sendall(text.encode())
        connection.shutdown(socket.SHUT_WR)
        connection.recv(100)


@pytest.fixture(scope="module")
def guarded(kafka, tmp_path_factory):
    key_file = tmp_path_factory.mktemp("keys") / "issuer.pem"
    key_file.write_bytes(SIGNER.pem)
    config = {
        "log_level": "debug",
        "audit": {"target": "log"},
        "auth": {
            "jwt": CLAIMS_SETTINGS | {"key_file": str(key_file)},
            "rules": [{"subject": "*", "topics": ["shared-*", "*.events"]}],
            "admins": [{"subject": "root"}],
            "rate_limit": {"requests_per_second": 1000, "records_per_second": 20},
        },
    }
    with Sidecar("--kafka", kafka.servers, config=config) as sidecar:
        yield sidecar


@pytest.fixture
def topic(kafka, request):
    return kafka.create_topic(f"shared-{request.node.name}")


def test_refusals_have_light_4j_codes_and_write_nothing(guarded, kafka, topic):
    for headers, status, code in [
        ({}, 401, "ERR10002"),
        (Signer("other", "RS256").bearer(), 401, "ERR10000"),
        (SIGNER.bearer(exp=1000), 401, "ERR10001"),
        (SIGNER.bearer() | {"X-Scope-Token": "Bearer x"}, 401, "ERR10003"),
        (SIGNER.bearer() | {"X-Scope-Token": f"Bearer {SIGNER.token(exp=1000)}"}, 401, "ERR10004"),
        (SIGNER.bearer(scope="kafka:r"), 403, "ERR10005"),
        (SIGNER.bearer() | {"X-Scope-Token": f"Bearer {SIGNER.token(scope='')}"}, 403, "ERR10006"),
    ]:
        reply = guarded.post(f"/producers/{topic}", records("refused"), headers)
        assert (reply.status, reply.json["code"]) == (status, code)
    assert guarded.post(f"/producers/{topic}", records("a")).headers["WWW-Authenticate"] == "Bearer"
    guarded.post(f"/producers/{topic}", records("allowed"), SIGNER.bearer()).checked()
    assert [message.value() for message in kafka.read(topic)] == [b"allowed"]


def test_a_denied_topic_cannot_be_written_or_seen_by_any_route(guarded, kafka, topic):
    denied, alice = kafka.create_topic(), SIGNER.bearer()
    both = {"batches": [{"topic": name} | records("a") for name in (topic, denied)]}
    v2 = alice | {"Content-Type": "application/vnd.kafka.json.v2+json"}
    v3 = {"value": {"type": "STRING", "data": "a"}}
    for method, path, body, headers in [
        ("POST", f"/producers/{denied}", records("a"), alice),
        ("POST", f"/producers/{denied}?dryRun=true", records("a"), alice),
        ("POST", "/producers", both, alice),
        ("POST", f"/topics/{denied}", {"records": [{"value": 1}]}, v2),
        ("POST", f"/v3/clusters/c/topics/{denied}/records", v3, alice),
        ("GET", f"/producers/{denied}", None, alice),
        ("GET", f"/topics/{denied}", None, alice),
        ("GET", "/producers/absent", None, alice),
    ]:
        assert guarded.request(method, path, body, headers).status == 403, path
    # A C library would cut the name at the NUL.
    assert 400 <= guarded.post(f"/producers/{denied}%00.events", records("a"), alice).status < 500
    listed = guarded.request("GET", "/topics", headers=alice).json
    assert topic in listed
    assert denied not in listed
    assert kafka.read(topic) == kafka.read(denied) == []


def test_only_probes_are_open_and_only_admins_reach_the_cache(guarded):
    assert guarded.request("GET", "/health/readiness").status == 200
    for path in ("/metrics", "/health/orders", "/admin/schema-cache"):
        assert guarded.request("GET", path).status == 401
    for method in ("GET", "DELETE"):
        assert guarded.request(method, "/admin/schema-cache", headers=SIGNER.bearer()).status == 403
        assert guarded.request(method, "/admin/schema-cache", headers=SIGNER.bearer(sub="root")).status == 200


def test_idempotency_keys_follow_the_caller_and_not_the_token(guarded, kafka, topic):
    def offset(**claims):
        headers = SIGNER.bearer(**claims) | {"Idempotency-Key": "one"}
        return (
            guarded.post(f"/producers/{topic}", records("a"), headers).checked().json["offsets"][0]["offset"]
        )

    assert [offset(jti="first"), offset(jti="renewed"), offset(sub="bob")] == [0, 0, 1]
    assert len(kafka.read(topic)) == 2


def test_a_caller_over_its_rate_gets_429_and_others_do_not(guarded, kafka, topic):
    greedy = SIGNER.bearer(sub="greedy")
    guarded.post(f"/producers/{topic}", records(*["a"] * 2000), greedy).checked()
    reply = guarded.post(f"/producers/{topic}", records("b"), greedy)
    assert reply.status == 429
    assert int(reply.headers["Retry-After"]) > 30
    assert "records_per_second" in reply.text
    guarded.post(f"/producers/{topic}", records("c"), SIGNER.bearer(sub="modest")).checked()
    assert {message.value() for message in kafka.read(topic)} == {b"a", b"c"}


def test_requests_are_limited_without_authentication_too(start_sidecar, kafka):
    config = {"auth": {"none": True, "rate_limit": {"requests_per_second": 0.01}}}
    sidecar = start_sidecar("--kafka", kafka.servers, config=config)
    assert [sidecar.request("GET", "/metrics").status for _ in range(2)] == [200, 429]
    assert sidecar.request("GET", "/health/liveness").status == 200


def test_no_credential_reaches_a_log_a_metric_a_record_or_another_caller(guarded, kafka, topic):
    good, scope = SIGNER.token(sub="careful"), SIGNER.token(sub="gateway")
    tokens = [good, SIGNER.token(exp=1000), SIGNER.token(aud="x"), Signer("other").token()]
    basic, path, replies = base64.b64encode(b"user:hunter2").decode(), f"/producers/{topic}", []
    for authorization in (*(f"Bearer {token}" for token in tokens), f"Basic {basic}", good):
        headers = {"Authorization": authorization, "X-Scope-Token": f"Bearer {scope}", "Cookie": "s=hunter2"}
        for url, body in [
            (path, records("a")),
            (path, "{"),
            (f"{path}?access_token={good}", "{"),
            ("/x", ""),
        ]:
            replies.append(guarded.post(url, body, headers).text)
    start = f"POST {path} HTTP/1.1\r\nHost: localhost\r\n"
    for malformed in [
        f"{start}Authorization Bearer {good}\r\n\r\n",
        f"{start}Authorization : Bearer {good}\r\n\r\n",
        f"{start}Authorization: Bearer {good}\0\r\n\r\n",
        f"{start}Authorization: Bearer\r\n {good}\r\n\r\n",
        f"{start}Authorization: Bearer {good * 100}\r\n\r\n",
        f"{start}Authorization: Bearer {good}\r\nTransfer-Encoding: chunked\r\n\r\n{good}\r\n",
        f"{start}Authorization: Bearer {good}\r\nContent-Length: 50\r\n\r\n{{",
        f"Bearer {good}\r\n\r\n",
        f"POST {path}?access_token={good} HTTP/9\r\n\r\n",
    ]:
        send_raw(guarded, malformed)
    root = SIGNER.bearer(sub="root")
    replies += [
        guarded.request("GET", url, headers=root).checked().text
        for url in ("/metrics", "/admin/schema-cache")
    ]
    [message] = kafka.read(topic)
    assert '"level":"debug"' in guarded.log()
    seen = "\n".join([guarded.log(), *replies, repr((message.key(), message.value(), message.headers()))])
    pieces = [
        part[start:][:24] for token in (*tokens, scope) for part in token.split(".") for start in (0, -24)
    ]
    secrets = *pieces, basic, "hunter2"
    assert [line for line in seen.splitlines() if any(secret in line for secret in secrets)] == []


def test_no_credential_in_a_request_line_reaches_the_log(guarded):
    for url in (
        "http://user:swordfish@localhost/producers/line-1",
        "/producers/line-2#access_token=swordfish",
    ):
        send_raw(guarded, f"POST {url} HTTP/1.1\r\nHost: localhost\r\n\r\n")
    wait_until(lambda: "line-1" in guarded.log() and "line-2" in guarded.log(), "both to be logged")
    assert "swordfish" not in guarded.log()
