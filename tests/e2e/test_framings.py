import gzip
import json
from types import SimpleNamespace

import pytest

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
