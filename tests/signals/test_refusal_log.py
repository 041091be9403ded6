import json
import logging

import pytest

from sidecar.core import Caller
from sidecar.errors import Cause
from sidecar.pipeline import refusal_log
from tests.e2e.streams import as_lines, records_path
from tests.e2e.tallies import texts
from tests.services.process import wait_until
from tests.services.sidecar import Sidecar
from tests.signals.readings import logged
from tests.web.access.issuer import CLAIMS_SETTINGS, Signer

SIGNER = Signer()
ALICE = "subject=alice client_id=shop"
LINE = {"type": "record", "name": "Line", "fields": [{"name": "unit_count", "type": "int"}]}
SCHEMAS = {
    "AVRO": json.dumps(
        {
            "type": "record",
            "name": "Order",
            "doc": "SECRET",
            "fields": [{"name": "by_user", "type": {"type": "map", "values": LINE}}],
        }
    ),
    "JSON": json.dumps(
        {
            "type": "object",
            "description": "SECRET",
            "properties": {
                "by_user": {"additionalProperties": {"properties": {"unit_count": {"type": "integer"}}}}
            },
        }
    ),
    "PROTOBUF": 'syntax = "proto3"; message Order { map<string, Line> by_user = 1; } '
    "message Line { int32 unit_count = 1; } enum Kind { SECRET = 0; }",
}


@pytest.fixture(scope="module")
def guarded(kafka, registry, tmp_path_factory):
    key_file = tmp_path_factory.mktemp("keys") / "issuer.pem"
    key_file.write_bytes(SIGNER.pem)
    rules = [{"subject": "alice", "topics": ["topic-*"]}]
    auth = {"jwt": CLAIMS_SETTINGS | {"key_file": str(key_file)}, "rules": rules}
    config = {"auth": auth, "audit": {"target": "log"}, "topics": {"topic-spooled": {"spool": True}}}
    config["state"] = str(tmp_path_factory.mktemp("state"))
    with Sidecar("--kafka", kafka.servers, "--registry", registry.url, config=config) as sidecar:
        yield sidecar


def post(sidecar, path, body):
    return sidecar.post(path, body, SIGNER.bearer(client_id="shop") | {"X-Correlation-Id": "c-1"})


def line_about(sidecar, **fields):
    return wait_until(lambda: logged(sidecar, **fields), f"a line with {fields}")[0]


@pytest.mark.parametrize("kind", SCHEMAS)
def test_a_refusal_has_the_topic_caller_cause_and_field_but_no_data(guarded, kafka, registry, kind):
    topic = kafka.create_topic()
    registry.register(f"{topic}-value", SCHEMAS[kind], kind)
    value = {"by_user": {"SECRET": {"unit_count": "SECRET"}}}
    expected = {"caller": ALICE, "cause": "bad_record", "field": "value.by_user.*.unit_count"}
    assert (
        post(guarded, "/producers", {"batches": [{"topic": topic, "records": [{"value": value}]}]}).status
        == 400
    )
    assert line_about(guarded, topic=topic, status=400, correlationId="c-1").items() >= expected.items()
    post(guarded, records_path(topic), as_lines([{"value": {"data": value}}] * 2))
    assert line_about(guarded, topic=topic, records=2).items() >= expected.items()
    post(guarded, f"/events/{topic}?key=SECRET", {"by_user": {"SECRET": {"SECRET": 1}}, "SECRET": 1})
    assert "SECRET" not in "".join(map(str, logged(guarded, level="warning")))


def test_callers_who_are_turned_away_are_logged(guarded):
    assert post(guarded, "/producers/payroll", texts("a")).status == 403
    assert guarded.post("/producers/payroll", texts("a")).status == 401
    assert line_about(guarded, topic="payroll", cause="forbidden")["caller"] == ALICE
    assert "caller" not in line_about(guarded, topic="payroll", cause="missing_token")


@pytest.mark.parametrize(("topic", "status"), [("topic-audited", 200), ("topic-spooled", 202)])
def test_audit_records_name_the_caller(guarded, kafka, topic, status):
    kafka.create_topic(topic)
    assert post(guarded, f"/producers/{topic}", texts("a")).status == status
    assert line_about(guarded, topic=topic, auditType="PRODUCER")["caller"] == ALICE


def test_the_rate_is_bounded_and_one_noisy_kind_hides_no_other(caplog, monkeypatch):
    now = 0
    monkeypatch.setattr(refusal_log, "monotonic", lambda: now)
    caplog.set_level(logging.INFO, "sidecar")
    log = refusal_log.RefusalLog()
    for topic in ["noisy"] * 1000 + ["quiet"] + [f"typo-{n}" for n in range(1000)]:
        log.write("refused", topic, Caller(), Cause.BAD_RECORD)
    now = 10
    log.write("refused", "noisy", Caller(), Cause.BAD_RECORD)
    lines = [record.fields for record in caplog.records]
    assert [line["topic"] for line in lines[:4]] == ["noisy"] * 3 + ["quiet"]
    assert len(lines) == 101
    assert len(lines) + sum(line.get("linesLeftOut", 0) for line in lines) == 2002
