import json

import pytest

from tests.cli.commands import record_schema

DRAFT_7 = "http://json-schema.org/draft-07/schema#"
MONEY = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
CODE = {"type": "string", "format": "uuid"}
SCHEMAS = {
    "AVRO": record_schema("Bill", total=MONEY, blob="bytes", note=["null", "string"]),
    "JSON": json.dumps({"$schema": DRAFT_7, "type": "object", "properties": {"c": CODE}, "required": ["c"]}),
    "PROTOBUF": 'syntax = "proto3"; message Bill { int64 cents = 1; map<string, bytes> blobs = 2; }',
}


@pytest.mark.parametrize("schema_type", SCHEMAS)
def test_the_example_is_pinned_and_works_as_it_is(sidecar, kafka, registry, schema_type):
    topic = kafka.create_topic()
    key_id = registry.register(f"{topic}-key", record_schema("Key", id="long"))
    id = registry.register(f"{topic}-value", SCHEMAS[schema_type], schema_type)

    described = sidecar.request("GET", f"/producers/{topic}").checked().json

    assert described["value"].items() >= {"subject": f"{topic}-value", "version": 1, "id": id}.items()
    assert described["example"].items() >= {"keySchemaId": key_id, "valueSchemaId": id}.items()
    assert kafka.read(topic) == []
    sidecar.post(f"/producers/{topic}", described["example"]).checked()
    [message] = kafka.read(topic)
    assert (message.key()[1:5], message.value()[1:5]) == (key_id.to_bytes(4), id.to_bytes(4))


def test_a_schema_that_nothing_fits_gets_a_note(sidecar, kafka, registry):
    topic = kafka.create_topic()
    impossible = {"$schema": DRAFT_7, "type": "integer", "minimum": 2, "maximum": 1}
    registry.register(f"{topic}-value", json.dumps(impossible), "JSON")
    described = sidecar.request("GET", f"/producers/{topic}").checked().json
    assert described["example"] is None and described["note"].startswith("could not make an example")
    assert json.loads(described["value"]["schema"]) == impossible


def test_bare_json_is_suggested_only_where_no_schema_is_expected(start_sidecar, kafka):
    plain, text, avro, embedded = (kafka.create_topic() for _ in range(4))
    topics = {
        text: {"value_format": "string"},
        avro: {"value_format": "avro"},
        embedded: {"framing": "embedded"},
    }
    sidecar = start_sidecar("--kafka", kafka.servers, config={"topics": topics})

    for topic, written in {plain: b'{"hello":"world"}', text: b"hello"}.items():
        example = sidecar.request("GET", f"/producers/{topic}").json["example"]
        sidecar.post(f"/producers/{topic}", example).checked()
        assert [message.value() for message in kafka.read(topic)] == [written]
    for topic in (avro, embedded):
        assert "no value schema yet" in sidecar.request("GET", f"/producers/{topic}").json["note"]
    assert sidecar.request("GET", "/producers/no-such-topic").status == 404


def test_a_dry_run_refuses_what_a_send_would_and_writes_nothing(sidecar, kafka, registry):
    topic = kafka.create_topic(config={"max.message.bytes": 1000})
    id = registry.register(f"{topic}-value", record_schema("Note", text="string"))
    good = {"value": {"text": "hi"}}

    passed = sidecar.post(f"/producers/{topic}?dryRun=true", {"records": [good, good]}).checked()

    assert passed.json.items() >= {"dryRun": True, "records": 2, "value_schema_id": id}.items()
    for bad, status in [
        ({"value": {}}, 400),
        (good | {"partition": 1}, 400),
        ({"value": {"text": "x" * 2000}}, 413),
    ]:
        dry, real = (
            sidecar.post(f"/producers/{topic}{query}", {"records": [good, bad]})
            for query in ("?dryRun=true", "")
        )
        assert (dry.status, dry.json) == (status, real.json)
    assert sidecar.post("/producers/no-such-topic?dryRun=true", {"records": [good]}).status == 404
    assert kafka.read(topic) == []
