import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from uuid import UUID

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.e2e.tallies import metric, texts, values
from tests.services.client import request
from tests.services.process import free_port, wait_until

TRACEPARENT = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"


def test_serve_needs_a_broker():
    run = subprocess.run(
        [sys.executable, "-m", "sidecar", "serve"], capture_output=True, text=True, timeout=60
    )
    assert (run.returncode, "--kafka" in run.stderr, "Traceback" in run.stderr) == (1, True, False)


def test_without_a_broker_probes_pass_and_records_get_a_503(start_sidecar):
    port = free_port()
    config = {"management": {"host": "127.0.0.1", "port": port}}
    sidecar = start_sidecar("--kafka", f"127.0.0.1:{free_port()}", config=config)
    reply = sidecar.post("/producers/orders", texts("a", "b"))
    assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
    assert "did not answer" in reply.json["description"]
    assert [at["outcome"] for at in reply.json["offsets"]] == ["not_written"] * 2
    management = f"http://127.0.0.1:{port}"
    for path in ("/health/liveness", "/health/readiness"):
        assert request("GET", management, path).text == sidecar.request("GET", path).text == "OK"
    assert "sidecar_broker_up 0.0" in request("GET", management, "/metrics").text
    assert request("POST", management, "/producers/orders", texts("a")).status == 404


def test_sigterm_finishes_what_was_accepted(start_sidecar, kafka):
    topic = kafka.create_topic()
    sidecar = start_sidecar(config={"kafka": {"servers": kafka.servers, "properties": {"linger.ms": 3000}}})
    with ThreadPoolExecutor() as threads:
        accepted = threads.submit(sidecar.post, f"/producers/{topic}", texts(*"a" * 20))
        wait_until(lambda: metric(sidecar, "sidecar_records_in_flight") == 20, "the request")
        stopped = threads.submit(sidecar.terminate)
        wait_until(lambda: sidecar.request("GET", "/health/readiness").status == 400, "draining")
        assert sidecar.post(f"/producers/{topic}", texts("late")).status == 503
        assert (accepted.result().status, stopped.result()) == (200, 0)
    assert values(kafka, topic) == ["a"] * 20


def test_metrics_count_requests_and_records_but_not_callers_text(start_sidecar, kafka, registry):
    topic = kafka.create_topic()
    sidecar = start_sidecar(
        "--kafka", kafka.servers, "--registry", registry.url, config={"log_level": "debug"}
    )
    for path, body in [
        (topic, texts("a", "b")),
        (topic, texts({"secret-value": 1})),
        ("made-up", texts("a")),
    ]:
        sidecar.post(f"/producers/{path}", body)
    text = sidecar.request("GET", "/metrics").text
    samples = {
        (s.name, *sorted(s.labels.values())): s.value
        for f in text_string_to_metric_families(text)
        for s in f.samples
    }
    assert [
        samples["sidecar_requests_total", "/producers/{topic}", status] for status in ("200", "400", "404")
    ] == [1] * 3
    assert samples["sidecar_records_total", topic, "written"] == 2
    assert samples["sidecar_request_seconds_count", "/producers/{topic}"] == 3
    assert samples["sidecar_registry_calls_total", "404"] >= 1
    assert "made-up" not in text and "secret-value" not in text + sidecar.log()
    assert all("message" in json.loads(line) for line in sidecar.log().splitlines())


def test_traceparent_is_carried_into_records(sidecar, kafka):
    topic = kafka.create_topic()
    body = {"valueFormat": "json", "records": [{"value": 1}, {"value": 2, "headers": {"traceparent": "own"}}]}
    sidecar.post(f"/producers/{topic}", body, {"traceparent": TRACEPARENT, "tracestate": "a=b"})
    sidecar.post(f"/producers/{topic}", texts("a"), {"traceparent": "Bearer not-a-trace"})
    assert [message.headers()[1:] for message in kafka.read(topic)] == [
        [("traceparent", TRACEPARENT.encode()), ("tracestate", b"a=b")],
        [("traceparent", b"own")],
        [],
    ]


@pytest.mark.parametrize("target", ["log", "topic"])
def test_audit_records(start_sidecar, kafka, target):
    topic, trail = kafka.create_topic(), kafka.create_topic()
    config = {"service_id": "orders-1.0", "audit": {"target": target, "topic": trail}}
    sidecar = start_sidecar("--kafka", kafka.servers, config=config)
    sidecar.post(
        f"/producers/{topic}", texts("first", "secret-value", key="k", correlationId="c", traceabilityId="t")
    )
    assert sidecar.terminate() == 0
    lines = (
        values(kafka, trail)
        if target == "topic"
        else [line for line in sidecar.log().splitlines() if "auditType" in line]
    )
    entries = [json.loads(line) for line in lines]
    expected = {
        "serviceId": "orders-1.0",
        "auditType": "PRODUCER",
        "topic": topic,
        "partition": 0,
        "offset": 1,
    }
    expected |= {"correlationId": "c", "traceabilityId": "t", "key": "k", "auditStatus": "SUCCESS"}
    assert len(entries) == 2 and entries[0]["id"] != entries[1]["id"]
    assert UUID(entries[0]["id"]).version == 4
    assert entries[1].items() >= expected.items()
    assert "secret-value" not in "".join(lines)
