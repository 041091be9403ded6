import io
import json
import subprocess
import sys

import fastavro
import pytest

from tests.e2e.tallies import schema_id, tally_schema
from tests.services.process import free_port, wait_until

REPLY_TYPE = "application/vnd.kafka.v2+json"


def produce(sidecar, path, format, body, headers=None):
    content_type = {"Content-Type": f"application/vnd.kafka.{format}.v2+json"}
    return sidecar.post(f"/topics/{path}", body, content_type | (headers or {}))


def records(*values, **fields):
    return {"records": [{"value": value, **fields} for value in values]}


def position(partition, offset):
    return {"partition": partition, "offset": offset, "error_code": None, "error": None}


@pytest.mark.parametrize(
    ("format", "sent", "written"),
    [("json", "a", b'"a"'), ("binary", "AP8=", b"\x00\xff"), ("text", "é", "é".encode())],
)
def test_the_content_type_gives_the_format_of_keys_and_values(sidecar, kafka, format, sent, written):
    topic = kafka.create_topic()
    reply = produce(sidecar, topic, format, records(sent, None, key=sent))
    assert (reply.status, reply.headers["Content-Type"]) == (200, REPLY_TYPE)
    assert reply.json == {
        "offsets": [position(0, 0), position(0, 1)],
        "key_schema_id": None,
        "value_schema_id": None,
    }
    assert [(m.key(), m.value(), m.headers()) for m in kafka.read(topic)] == [
        (written, written, None),
        (written, None, None),
    ]


def test_avro_bytes_are_code_points_even_when_they_look_like_base64(sidecar, kafka, registry):
    topic = kafka.create_topic()
    schema = {"type": "record", "name": "Blob", "fields": [{"name": "raw", "type": ["null", "bytes"]}]}
    key_id = registry.register(f"{topic}-key", '"string"')
    value_id = registry.register(f"{topic}-value", json.dumps(schema))
    body = records({"raw": {"bytes": "abcd"}}, key="k") | {
        "key_schema_id": key_id,
        "value_schema": json.dumps(schema),
    }
    reply = produce(sidecar, topic, "avro", body).checked()
    assert (reply.json["key_schema_id"], reply.json["value_schema_id"]) == (key_id, value_id)
    [message] = kafka.read(topic)
    assert (schema_id(message), message.key()[5:]) == (value_id, b"\x02k")
    assert fastavro.schemaless_reader(io.BytesIO(message.value()[5:]), schema) == {"raw": b"abcd"}


@pytest.mark.parametrize(
    ("format", "kind", "text", "payload"),
    [
        ("jsonschema", "JSON", '{"$schema":"http://json-schema.org/draft-07/schema#"}', b'{"n":3}'),
        ("protobuf", "PROTOBUF", 'syntax = "proto3";\nmessage N { int32 n = 1; }', b"\x00\x08\x03"),
    ],
)
def test_the_other_schema_types(sidecar, kafka, registry, format, kind, text, payload):
    topic = kafka.create_topic()
    id = registry.register(f"{topic}-value", text, kind)
    produce(sidecar, topic, format, records({"n": 3}) | {"value_schema_id": id}).checked()
    assert [(schema_id(m), m.value()[5:]) for m in kafka.read(topic)] == [(id, payload)]


def test_partitions_headers_and_timestamps(sidecar, kafka):
    topic = kafka.create_topic(partitions=3)
    headers = [{"key": "h", "value": "YQ=="}, {"key": "h", "value": "Yg"}]
    body = {
        "records": [
            {"value": 1, "partition": 0},
            {"value": 2, "headers": headers, "timestamp": 1_700_000_000_000},
        ]
    }
    assert produce(sidecar, f"{topic}/partitions/2", "json", body).json["offsets"] == [
        position(0, 0),
        position(2, 0),
    ]
    _, second = kafka.read(topic)
    assert (second.headers(), second.timestamp()[1]) == ([("h", b"a"), ("h", b"b")], 1_700_000_000_000)


@pytest.fixture(scope="module")
def topics(kafka, registry):
    plain, typed = kafka.create_topic(), kafka.create_topic()
    registry.register(f"{typed}-value", tally_schema())
    return {"plain": plain, "typed": typed}


@pytest.mark.parametrize(
    ("path", "format", "body", "code", "mentions"),
    [
        ("{plain}", "xml", records(1), 415, "vnd.kafka.json.v2+json"),
        ("{plain}", "json", "{", 400, "not valid JSON"),
        ("{plain}", "json", {}, 422, "records"),
        ("{plain}", "json", records(1, kye=2), 422, '"key"'),
        ("{plain}", "json", {"records": [{"key": 1}]}, 400, "absent_value"),
        ("{plain}", "text", records("a", 2), 422, "records[1].value"),
        ("{plain}", "binary", records("YQ==", "?"), 400, "records[1].value"),
        ("{plain}", "json", records(1, headers=[{"key": "h", "value": "?"}]), 400, "records[0].headers.h"),
        ("{plain}", "json", records(1, headers=[{"key": "avro.schema.value", "value": ""}]), 400, "reserved"),
        ("{plain}/partitions/1", "json", records(1), 40402, "0 to 0"),
        ("{plain}/partitions/one", "json", records(1), 40402, '"one"'),
        ("{plain}-typo", "json", records(1), 40403, "no topic"),
        ("{typed}", "json", records(1), 400, "allow_schemaless"),
        ("{typed}", "avro", records(None, key="k"), 42201, "key_schema_id"),
        ("{typed}", "avro", records({"count": 1}), 42202, "value_schema_id"),
        ("{typed}", "avro", records(1) | {"value_schema": "{"}, 42205, "schema"),
        ("{typed}", "avro", records(1) | {"value_schema": '"int"'}, 42207, "auto_register"),
        ("{typed}", "avro", records(1) | {"value_schema": tally_schema()}, 400, "records[0].value"),
    ],
)
def test_refusals_have_confluents_codes(sidecar, kafka, topics, path, format, body, code, mentions):
    reply = produce(sidecar, path.format(**topics), format, body)
    assert (reply.status, reply.json["error_code"]) == (int(str(code)[:3]), code)
    assert mentions in reply.json["message"]
    assert kafka.read(topics["typed" if "typed" in path else "plain"], committed=False) == []


def test_a_failed_write_is_not_a_200(start_sidecar):
    sidecar = start_sidecar("--kafka", f"127.0.0.1:{free_port()}")
    reply = produce(sidecar, "orders", "json", records(1, 2))
    assert (reply.status, reply.json["error_code"], len(reply.json["offsets"])) == (503, 503, 2)
    for failed in reply.json["offsets"]:
        assert (failed["offset"], failed["error_code"], failed["outcome"]) == (None, 50003, "not_written")
        assert "did not answer" in failed["error"] == failed["message"]


def test_async_checks_and_queues_but_a_dry_run_only_checks(sidecar, kafka):
    topic = kafka.create_topic()
    assert produce(sidecar, f"{topic}?async=true", "binary", records("?")).status == 400
    assert produce(sidecar, f"{topic}?async=true&dryRun=true", "json", records(1)).json["dryRun"] is True
    reply = produce(sidecar, f"{topic}?async=true", "json", records(2))
    assert (reply.status, reply.body) == (204, b"")
    wait_until(lambda: kafka.read(topic), "the queued record")
    assert [message.value() for message in kafka.read(topic)] == [b"2"]


def test_metadata(sidecar, kafka):
    def get(path):
        return sidecar.request("GET", path)

    topic = kafka.create_topic(partitions=2, config={"retention.ms": 123_456_789})
    replicas = [{"broker": 1, "leader": True, "in_sync": True}]
    partitions = [{"partition": id, "leader": 1, "replicas": replicas} for id in (0, 1)]
    assert topic in get("/topics").json
    shown = get(f"/topics/{topic}").json
    assert (shown["name"], shown["partitions"], shown["configs"]["retention.ms"]) == (
        topic,
        partitions,
        "123456789",
    )
    assert get(f"/topics/{topic}/partitions").json == partitions
    assert get(f"/topics/{topic}/partitions/1").json == partitions[1]
    assert get(f"/topics/{topic}/partitions/2").json["error_code"] == 40402
    [cluster] = get("/v3/clusters").json["data"]
    assert cluster["cluster_id"] == kafka.admin().list_topics(timeout=10).cluster_id
    assert get(cluster["metadata"]["self"].removeprefix(sidecar.url)).json == cluster
    assert get("/v3/clusters/another").status == 404
    assert [get(path).status for path in ("/healthy", "/ready")] == [204, 204]


# In a process of its own, because importing the client reconfigures the root logger.
PUBLISHED_CLIENT = """
import sys
from pymapr_kafkarest.kafkarest import MaprKProducer

producer = MaprKProducer(sys.argv[1], headers={})
producer.retry = 0  # it repeats requests that succeed
producer.produce([{"key": "a", "value": {"n": 1}, "partition": 0}], topic=sys.argv[2])
producer.produce([{"value": [2]}], topic=sys.argv[2], partition=1)
"""


def test_a_published_client_produces_unchanged(sidecar, kafka):
    topic = kafka.create_topic(partitions=2)
    subprocess.run(
        [sys.executable, "-c", PUBLISHED_CLIENT, f"{sidecar.url}/", topic], check=True, env={"no_proxy": "*"}
    )
    assert [(m.partition(), m.key(), m.value()) for m in kafka.read(topic)] == [
        (0, b'"a"', b'{"n":1}'),
        (1, None, b"[2]"),
    ]
