import gzip
import json
from types import SimpleNamespace

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer
from confluent_kafka.serialization import SerializationContext

from sidecar.cli.dev import EXAMPLE_SCHEMAS
from tests.cli.commands import record_schema, tail
from tests.services.java import avro_classpath, run_java
from tests.services.sidecar import Sidecar

ORDER = (EXAMPLE_SCHEMAS / "orders-value.v1.id14.avsc").read_text()
AN_ORDER = {
    "id": "123e4567-e89b-12d3-a456-426614174000",
    "placed": 1767323045000,
    "status": "PAID",
    "total": 19.99,
}
IN_FOLDER = record_schema("shop.Tally", count="int", tags={"type": "array", "items": "string"})
A_TALLY = {"count": -3, "tags": ["é"]}

# Reads lines of a schema and a record in hex, and prints each record as JSON.
SINGLE_OBJECT_DECODER = """
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericData;
import org.apache.avro.message.BinaryMessageDecoder;

public class Program {
    public static void main(String[] args) throws Exception {
        var lines = new java.util.Scanner(System.in);
        while (lines.hasNextLine()) {
            var schema = new Schema.Parser().parse(lines.nextLine());
            var record = java.util.HexFormat.of().parseHex(lines.nextLine());
            Object value = new BinaryMessageDecoder<Object>(GenericData.get(), schema).decode(record);
            System.out.println(GenericData.get().toString(value));
        }
    }
}
"""


@pytest.fixture(scope="module")
def framed(kafka, registry, tmp_path_factory):
    """A sidecar with a schema folder. `topic(framing)` hands out an empty topic that has that framing."""
    folder = tmp_path_factory.mktemp("schemas")
    (folder / "tally.avsc").write_text(IN_FOLDER)
    (folder / "order.avsc").write_text(ORDER)
    framings = ("confluent", "fingerprint", "embedded", "auto")
    unused = {framing: [f"framed-{framing}-{n}" for n in range(8)] for framing in framings}
    config = {"topics": {name: {"framing": framing} for framing in framings for name in unused[framing]}}
    services = "--kafka", kafka.servers, "--registry", registry.url, "--schemas", folder
    with Sidecar(*services, config=config) as sidecar:
        yield SimpleNamespace(
            services=services,
            topic=lambda framing: kafka.create_topic(unused[framing].pop()),
            send=lambda topic, *records, **envelope: sidecar.post(
                f"/producers/{topic}", envelope | {"records": records}
            ),
        )


def test_avros_java_decoder_reads_the_fingerprint_and_embedded_framings(framed, kafka, registry):
    by_fingerprint, embedded = framed.topic("fingerprint"), framed.topic("embedded")
    registry.register(f"{embedded}-tally", IN_FOLDER)
    references = [{"name": "shop.Tally", "subject": f"{embedded}-tally", "version": 1}]
    registry.register(f"{embedded}-value", record_schema("Box", tally="shop.Tally"), references=references)
    framed.send(by_fingerprint, {"value": A_TALLY}, valueSchema=IN_FOLDER).checked()
    records = {"key": "k", "value": {"tally": A_TALLY}}, {"key": "k", "value": None}
    framed.send(embedded, *records, keySchema='"string"').checked()

    [first], [second, tombstone] = kafka.read(by_fingerprint), kafka.read(embedded)
    headers = dict(second.headers())
    pairs = [
        (IN_FOLDER, first.value()),
        (gzip.decompress(headers["avro.schema.value"]).decode(), second.value()),
        (gzip.decompress(headers["avro.schema.key"]).decode(), second.key()),
    ]
    stdin = "".join(f"{schema}\n{record.hex()}\n" for schema, record in pairs)
    printed = run_java(SINGLE_OBJECT_DECODER, avro_classpath(), stdin=stdin)

    assert list(map(json.loads, printed.splitlines())) == [A_TALLY, {"tally": A_TALLY}, "k"]
    assert "avro.schema.value" not in dict(first.headers())
    assert tombstone.value() is None and "avro.schema.value" not in dict(tombstone.headers())


def test_one_auto_topic_holds_all_three_framings_and_tail_reads_them(framed, kafka, registry):
    topic = framed.topic("auto")
    registered, unknown = record_schema("Registered", n="int"), record_schema("Unknown", n="int")
    id = registry.register(f"{topic}-value", registered)
    sent = [(IN_FOLDER, A_TALLY), (registered, {"n": 1}), (unknown, {"n": 2})]
    for schema, value in sent:
        framed.send(topic, {"key": value, "value": value}, valueSchema=schema, keySchema=schema).checked()

    lines = tail(topic, *framed.services)

    assert [(line["key"], line["value"]) for line in lines] == [(value, value) for _, value in sent]
    assert [line["valueSchema"]["framing"] for line in lines] == ["fingerprint", "confluent", "embedded"]
    assert [line["keySchema"]["framing"] for line in lines] == ["fingerprint", "embedded", "embedded"]
    assert all(list(line["headers"]) == ["X-Correlation-Id"] for line in lines)
    assert kafka.read(topic)[1].value() == b"\x00" + id.to_bytes(4) + b"\x02"
    assert registry.request("GET", f"/subjects/{topic}-value/versions").json == [1]


@pytest.mark.parametrize(
    ("framing", "headers", "envelope", "mention"),
    [
        ("fingerprint", {}, {"valueSchema": record_schema("Absent", n="int")}, "schema folder"),
        # The folder has this fingerprint, but its readers would take the time for milliseconds.
        ("fingerprint", {}, {"valueSchema": ORDER.replace("-millis", "-micros")}, "schema folder"),
        ("embedded", {"avro.schema.value": "x"}, {"valueSchema": record_schema("A", n="int")}, "avro.schema"),
        ("embedded", {}, {"valueSchemaVersion": 1}, "Avro only"),
    ],
    ids=["absent", "other meaning", "reserved header", "not Avro"],
)
def test_refusals(framed, kafka, registry, framing, headers, envelope, mention):
    topic = framed.topic(framing)
    registry.register(f"{topic}-value", '{"properties": {}}', "JSON")
    reply = framed.send(topic, {"value": {"n": 1}, "headers": headers}, **envelope)
    assert reply.status == 400 and mention in reply.text
    assert kafka.read(topic) == []


def test_the_sizes_that_the_docs_give(framed, kafka, registry):
    sizes = {}
    for framing in ("confluent", "fingerprint", "embedded"):
        topic = framed.topic(framing)
        registry.register(f"{topic}-value", ORDER)
        framed.send(topic, {"value": AN_ORDER}).checked()
        [message] = kafka.read(topic)
        headers = [len(name) + len(text) for name, text in message.headers() if name.startswith("avro.")]
        sizes[framing] = len(message.value()) + sum(headers)
    # Builds of zlib differ by a few bytes.
    assert sizes == {"confluent": 53, "fingerprint": 58, "embedded": pytest.approx(306, abs=10)}


def test_the_header_framing_is_read_by_confluents_deserializers_and_by_tail(
    start_sidecar, kafka, registry, registry_proxy
):
    topic, services = kafka.create_topic(), ("--kafka", kafka.servers, "--registry", registry_proxy.url)
    sidecar = start_sidecar(
        *services, config={"topic_defaults": {"framing": "header", "bytes_encoding": "base64"}}
    )
    registry.register(f"{topic}-key", '"bytes"')
    proto = 'syntax = "proto3"; message A { int32 a = 1; } message B { int32 b = 1; }'
    sent = [  # the first payload starts as Confluent's prefix does
        (record_schema("Zeros", n="int", text="string"), "AVRO", {"n": 0, "text": "looks framed"}, {}),
        ('{"properties": {"n": {"type": "integer"}}}', "JSON", {"n": 1}, {}),
        (proto, "PROTOBUF", {"b": 2}, {"valueMessage": "B"}),
        (proto, "PROTOBUF", {}, {}),
    ]
    for schema, kind, value, envelope in sent:
        registry.register(subject := f"{topic}-{kind}", schema, kind)
        records = [{"key": "cmF3", "value": value}]
        sidecar.post(
            f"/producers/{topic}", {"valueSchemaSubject": subject, "records": records, **envelope}
        ).checked()

    avro, json_schema, second, empty = kafka.read(topic)
    client = SchemaRegistryClient({"url": registry_proxy.url})
    guid = bytes.fromhex(client.get_latest_version(f"{topic}-PROTOBUF").guid.replace("-", ""))

    def read(deserializer, message, side):
        return deserializer(getattr(message, side)(), SerializationContext(topic, side, message.headers()))

    conf = {"subject.name.strategy.type": "TOPIC"}
    assert read(AvroDeserializer(client, conf=conf), avro, "value") == sent[0][2]
    assert read(JSONDeserializer(None, schema_registry_client=client, conf=conf), json_schema, "value") == {
        "n": 1
    }
    assert avro.key() == b"raw"
    assert len("__value_schema_id") + len(dict(avro.headers())["__value_schema_id"]) == 34  # as the docs say
    assert [(each.value(), dict(each.headers())["__value_schema_id"]) for each in (second, empty)] == [
        (b"\x08\x02", b"\x01" + guid + b"\x02\x02"),
        (b"", b"\x01" + guid + b"\x00"),
    ]
    lines = tail(topic, *services)
    assert [(line["key"], line["value"]) for line in lines] == [("cmF3", each[2]) for each in sent]
    assert lines[2]["valueSchema"]["guid"].replace("-", "") == guid.hex()
    assert all(list(line["headers"]) == ["X-Correlation-Id"] for line in lines)
