import gzip
import json
import time

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from tests.e2e.tallies import tallies, tally_schema, texts, values
from tests.services.java import run_java

RECORDS = [
    {"key": "alice", "value": {"count": 2}, "traceabilityId": "alice-id"},
    {"key": "john", "value": {"count": 1}, "traceabilityId": "john-id"},
    {"key": "alex", "value": {"count": 2}},
]


@pytest.fixture
def topic(kafka):
    return kafka.create_topic()


@pytest.mark.parametrize("pin", ["id", "version", "latest", "nothing", "subject", "text", "json"])
def test_confluents_deserializer_reads_the_records(sidecar, kafka, registry, topic, pin):
    id = registry.register(f"{topic}-value", tally_schema())
    named = {
        "id": {"valueSchemaId": id},
        "version": {"valueSchemaVersion": 1},
        "latest": {"valueSchemaVersion": "latest"},
        "nothing": {},
        "subject": {"valueSchemaSubject": f"{topic}-value"},
        "text": {"valueFormat": 2, "valueSchema": json.dumps(json.loads(tally_schema()), indent=3)},
        "json": {"valueSchema": json.loads(tally_schema())},
    }[pin]
    reply = sidecar.post(f"/producers/{topic}", {"records": RECORDS, **named})
    offsets = [{"partition": 0, "offset": offset} for offset in range(3)]
    assert (reply.status, reply.json) == (
        200,
        {"offsets": offsets, "value_schema_id": id, "requestStatus": "OK"},
    )
    deserialize = AvroDeserializer(SchemaRegistryClient({"url": registry.url}))
    context = SerializationContext(topic, MessageField.VALUE)
    read = [(message.key().decode(), deserialize(message.value(), context)) for message in kafka.read(topic)]
    assert read == [(record["key"], record["value"]) for record in RECORDS]


def test_a_key_schema_is_used_and_reported(sidecar, kafka, registry, topic):
    key_id = registry.register(f"{topic}-key", '"string"')
    registry.register(f"{topic}-value", tally_schema())
    assert sidecar.post(f"/producers/{topic}", tallies(1)).json["key_schema_id"] == key_id
    assert kafka.read(topic)[0].key() == b"\0" + key_id.to_bytes(4, "big") + b"\x04k1"


def test_record_headers_partition_and_timestamp(sidecar, kafka):
    topic = kafka.create_topic(partitions=3)
    records = [
        {
            "value": "a",
            "partition": 2,
            "timestamp": 1767225600000,
            "traceabilityId": "t",
            "correlationId": "c",
            "headers": {"h": "é\0", "x-correlation-id": "loses"},
        },
        {"value": "b", "partition": 2, "timestamp": 0},
        {"value": "c", "partition": 2, "headers": {"X-Correlation-Id": "own"}},
    ]
    headers = {"X-Traceability-Id": "trip", "Authorization": "Bearer secret"}
    reply = sidecar.post(f"/producers/{topic}", {"valueFormat": "string", "records": records}, headers)
    assert reply.headers["X-Traceability-Id"] == "trip"
    first, second, third = kafka.read(topic)
    assert first.headers() == [("X-Traceability-Id", b"t"), ("X-Correlation-Id", b"c"), ("h", "é\0".encode())]
    assert (first.partition(), first.timestamp()[1]) == (2, 1767225600000)
    assert [(name, len(value)) for name, value in second.headers()] == [("X-Correlation-Id", 22)]
    assert abs(second.timestamp()[1] / 1000 - time.time()) < 600
    assert third.headers() == [("X-Correlation-Id", b"own")]


def test_keys_land_where_the_java_producer_puts_them(sidecar, kafka):
    topic = kafka.create_topic(partitions=7)
    keys = ["alice", "żółć", "🚚", *(f"key-{n}" for n in range(50))]
    source = """
    import org.apache.kafka.clients.producer.internals.BuiltInPartitioner;
    public class Check { public static void main(String[] keys) {
        for (String key : keys)
            System.out.println(BuiltInPartitioner.partitionForKey(java.util.HexFormat.of().parseHex(key), 7));
    } }"""
    expected = run_java(source, kafka.classpath, *(key.encode().hex() for key in keys)).split()
    body = {"valueFormat": "string", "records": [{"key": key, "value": "v"} for key in keys]}
    assert [
        str(at["partition"]) for at in sidecar.post(f"/producers/{topic}", body).json["offsets"]
    ] == expected


def test_offsets_follow_record_order_in_a_large_request(sidecar, kafka):
    topic = kafka.create_topic(partitions=4)
    body = {"valueFormat": "json", "records": [{"key": f"k{n % 50}", "value": n} for n in range(5000)]}
    offsets = sidecar.post(f"/producers/{topic}", body).json["offsets"]
    read = {(message.partition(), message.offset()): int(message.value()) for message in kafka.read(topic)}
    assert [read[at["partition"], at["offset"]] for at in offsets] == list(range(5000))
    for partition in range(4):
        in_partition = [n for (p, _), n in read.items() if p == partition]
        assert in_partition == sorted(in_partition)


GOOD = '{"value":{"count":1}}'


@pytest.mark.parametrize(
    ("body", "code", "mentions"),
    [
        ('{"records":[' + GOOD + ',{"value":{"count":"two"}}]}', "ERR12206", "records[1].value.count"),
        ('{"records":[' + (GOOD + ",") * 700 + '{"value":{}}]}', "ERR12206", "records[700].value.count"),
        ('{"records":[]}', "ERR11004", "at least one"),
        ('{"records":[' + GOOD + ',{"key":"k"}]}', "ERR11004", "absent_value"),
        ('{"records":[{"vaule":1}]}', "ERR11004", 'did you mean "value"'),
        ('{"records":[' + GOOD + '],"valueFormat":"xml"}', "ERR11004", "JSONSCHEMA"),
        ('{"records":[' + GOOD + '],"valueFormat":"json"}', "ERR11004", "allow_schemaless"),
        ('{"records":[' + GOOD + '],"valueFormat":"json","valueSchemaId":1}', "ERR11004", "has no schema"),
        ('{"records":[' + GOOD + '],"valueSchemaId":999999}', "ERR12208", "id 999999 is not registered"),
        ('{"records":[' + GOOD + '],"valueSchemaVersion":0}', "ERR12208", "no version 0"),
        ('{"records":[' + GOOD + '],"valueSchemaSubject":"a/b c?"}', "ERR12208", '"a/b c?" has no schema'),
        ('{"records":[' + GOOD + '],"valueSchema":"\\"long\\""}', "ERR12208", "auto_register"),
        ('{"records":[' + GOOD + '],"valueSchema":"{"}', "ERR12208", "JSON"),
        ('{"records":[{"value":{"count":1},"partition":1}]}', "ERR90400", "partitions 0 to 0"),
        ('{"records":[{"value":{"count":1},"partition":-1}]}', "ERR90400", "not -1"),
        ('{"records":[{"value":{"count":1},"timestamp":1767225600000000}]}', "ERR11004", "milliseconds"),
        ('{"records":[{"value":{"count":1},"headers":{"h":1}}]}', "ERR11004", "records[0].headers"),
        ('{"records":[{"value":{"count":1},"headers":{"a\\u0000b":""}}]}', "ERR11004", "NUL"),
        ('{"records":[{"value":{"count":1},"headers":{"\\ud800":""}}]}', "ERR10015", "surrogate"),
        ('{"records":[{"value":{"count":1},"headers":{"avro.schema.value":""}}]}', "ERR11004", "reserved"),
        ('{"records":[' + GOOD, "ERR10015", "ends too soon"),
        ('{"records":[' + GOOD + "]}{}", "ERR10015", "trailing"),
        pytest.param(
            '{"records":[{"value":' + "[" * 500_000 + "]" * 500_000 + "}]}", "ERR10015", "nested", id="deep"
        ),
        (b'{"records":[{"key":"\xe9","value":{"count":1}}]}', "ERR10015", "UTF-8"),
        (('{"records":[' + GOOD + "]}").encode("utf-16"), "ERR10015", "UTF-8"),
        ("", "ERR10015", "empty"),
    ],
    ids=lambda value: str(value)[-40:],
)
def test_bad_requests_say_why_and_write_nothing(sidecar, kafka, registry, topic, body, code, mentions):
    registry.register(f"{topic}-value", tally_schema())
    reply = sidecar.post(f"/producers/{topic}", body)
    assert (reply.status, reply.json["statusCode"], reply.json["code"]) == (400, 400, code)
    assert mentions in reply.json["description"]
    assert kafka.read(topic) == []


@pytest.mark.parametrize("name", ["absent", "a%00b", "a%2Fb", "..", "%ff", "x" * 300])
@pytest.mark.parametrize("body", [tallies(1), texts("a")], ids=["schema", "schemaless"])
def test_an_unknown_topic_is_a_404_and_is_not_created(sidecar, kafka, name, body):
    reply = sidecar.post(f"/producers/{name}", body)
    assert reply.status == 404
    assert "no topic" in reply.json["description"]
    assert "absent" not in kafka.admin().list_topics(timeout=10).topics


def test_a_topic_is_usable_as_soon_as_it_is_created(sidecar, kafka):
    assert sidecar.post("/producers/made-late", texts("a")).status == 404
    kafka.create_topic("made-late")
    assert sidecar.post("/producers/made-late", texts("b")).status == 200
    assert values(kafka, "made-late") == ["b"]


def test_bodies_as_people_save_and_send_them(sidecar, kafka, topic):
    body = json.dumps(texts("é"), indent="\t", ensure_ascii=False).replace("\n", "\r\n")
    for content, headers in [
        (body.encode("utf-8-sig"), {}),
        (body, {"Content-Type": "application/x-www-form-urlencoded"}),
        (body, {"Content-Type": None, "Expect": "100-continue"}),
        (gzip.compress(body.encode()), {"Content-Encoding": "gzip"}),
    ]:
        assert sidecar.post(f"/producers/{topic}/", content, headers).status == 200
    assert values(kafka, topic) == ["é"] * 4


def test_a_misspelt_dry_run_does_not_write(sidecar, kafka, topic):
    assert sidecar.post(f"/producers/{topic}?dry_run=TRUE", texts("a")).json["dryRun"] is True
    assert sidecar.post(f"/producers/{topic}?dryrn=true", texts("a")).status == 400
    assert sidecar.post(f"/producers/{topic}?dryRun=maybe", texts("a")).status == 400
    assert kafka.read(topic) == []


def test_wrong_routes_and_methods(sidecar):
    assert sidecar.post("/producer/orders", {}).json["code"] == "ERR10007"
    reply = sidecar.request("PUT", "/producers/orders")
    assert (reply.status, reply.json["code"], reply.headers["Allow"]) == (405, "ERR10008", "POST, GET")


def test_topic_settings(start_sidecar, kafka, registry):
    lenient, plain = kafka.create_topic(), kafka.create_topic()
    settings = {
        lenient: {"auto_register": True, "absent_value": "tombstone", "allow_schemaless": True},
        plain: {"value_format": "string", "key_format": "json"},
    }
    config = {"topic_defaults": {"unknown_fields": "ignore"}, "topics": settings}
    sidecar = start_sidecar("--kafka", kafka.servers, "--registry", registry.url, config=config)
    records = [{"value": {"count": 1, "extra": 2}}, {"key": "gone"}]
    body = {"valueFormat": "avro", "valueSchema": tally_schema(name="Fresh"), "records": records}
    assert sidecar.post(f"/producers/{lenient}?dryRun=true", body).status == 200
    assert sidecar.post(f"/producers/{lenient}", body | {"records": [{"value": {}}]}).status == 400
    assert registry.request("GET", f"/subjects/{lenient}-value/versions").status == 404
    id = sidecar.post(f"/producers/{lenient}", body).json["value_schema_id"]
    assert sidecar.post(f"/producers/{lenient}", texts("bare")).status == 200
    assert [m.value() for m in kafka.read(lenient)] == [
        b"\0" + id.to_bytes(4, "big") + b"\x02",
        None,
        b"bare",
    ]
    assert sidecar.post(f"/producers/{plain}", {"records": [{"key": "k", "value": "text"}]}).status == 200
    assert [(m.key(), m.value()) for m in kafka.read(plain)] == [(b'"k"', b"text")]


def test_without_a_registry_bare_json_is_not_assumed(start_sidecar, kafka, topic):
    reply = start_sidecar("--kafka", kafka.servers).post(f"/producers/{topic}", tallies(1))
    assert reply.status == 400
    assert "--registry" in reply.text and "valueFormat" in reply.text
