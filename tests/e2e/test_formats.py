"""JSON Schema and Protobuf as Confluent's deserializers read them, and schemas that reach too far."""

import importlib
import json
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.json_schema import JSONDeserializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from sidecar.decoder import Decoder
from tests.cli.commands import record_schema
from tests.services.proxy import RegistryProxy
from tests.services.sidecar import Sidecar

DRAFT_7 = "http://json-schema.org/draft-07/schema#"
MONEY_PROTO = """syntax = "proto3";
package shop;
message Money { int64 cents = 1; }
"""
ORDER_PROTO = """syntax = "proto3";
package shop;
import "shop_money.proto";
message Ping { string note = 1; }
message Order {
  message Line { string sku = 1; }
  Money total = 1;
  repeated Line lines = 2;
}
"""


def referring_to(registry, name, text, schema_type):
    subject = uuid.uuid4().hex
    registry.register(subject, text, schema_type)
    return [{"name": name, "subject": subject, "version": 1}]


def test_confluents_json_schema_deserializer_reads_keys_and_values(sidecar, kafka, registry):
    topic = kafka.create_topic()
    money = json.dumps({"$schema": DRAFT_7, "properties": {"cents": {"type": "integer"}}})
    order = json.dumps({"$schema": DRAFT_7, "properties": {"total": {"$ref": "money.json"}}})
    registry.register(f"{topic}-value", order, "JSON", referring_to(registry, "money.json", money, "JSON"))
    registry.register(f"{topic}-key", json.dumps({"$schema": DRAFT_7, "type": "string"}), "JSON")
    record = {"key": "é", "value": {"total": {"cents": 2**63}}}

    refused = sidecar.post(f"/producers/{topic}", {"records": [{"value": {"total": {"cents": "2"}}}]})
    sidecar.post(f"/producers/{topic}", {"records": [record]}).checked()

    assert refused.status == 400 and "records[0].value.total.cents" in refused.text
    [message] = kafka.read(topic)
    read = JSONDeserializer(None, schema_registry_client=SchemaRegistryClient({"url": registry.url}))
    assert read(message.key(), SerializationContext(topic, MessageField.KEY)) == record["key"]
    assert read(message.value(), SerializationContext(topic, MessageField.VALUE)) == record["value"]
    assert Decoder(registry.url).value(message.value()).data == record["value"]


def test_confluents_protobuf_deserializer_reads_each_message(sidecar, kafka, registry, tmp_path, monkeypatch):
    topic = kafka.create_topic()
    references = referring_to(registry, "shop_money.proto", MONEY_PROTO, "PROTOBUF")
    registry.register(f"{topic}-value", ORDER_PROTO, "PROTOBUF", references)
    files = {"shop_money.proto": MONEY_PROTO, "shop_order.proto": ORDER_PROTO}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--python_out=.", *files]
    subprocess.run(protoc, cwd=tmp_path, check=True)
    monkeypatch.syspath_prepend(tmp_path)
    shop = importlib.import_module("shop_order_pb2")
    order = shop.Order(total={"cents": 250}, lines=[{"sku": "a"}])
    cases = [  # the message named, what is sent, its indexes on the topic, and what it means
        (None, {"note": "hi"}, "00", shop.Ping(note="hi")),
        ("shop.Order", {"total": {"cents": "250"}, "lines": [{"sku": "a"}]}, "0202", order),
        ("shop.Order.Line", {"sku": "b"}, "040200", shop.Order.Line(sku="b")),
    ]
    for name, value, _, _ in cases:
        sidecar.post(f"/producers/{topic}", {"valueMessage": name, "records": [{"value": value}]}).checked()

    decoder = Decoder(registry.url)
    for message, (_, value, indexes, meant) in zip(kafka.read(topic), cases, strict=True):
        read = ProtobufDeserializer(type(meant))
        assert read(message.value(), SerializationContext(topic, MessageField.VALUE)) == meant
        assert message.value()[5:].hex().startswith(indexes)
        ours = decoder.value(message.value())
        assert (ours.data, ours.message) == (value, meant.DESCRIPTOR.full_name)


@pytest.fixture(scope="module")
def registering(kafka, registry):
    config = {"topic_defaults": {"auto_register": True}}
    with Sidecar("--kafka", kafka.servers, "--registry", registry.url, config=config) as service:
        yield service


def test_schemas_that_point_outside_or_nest_absurdly_are_refused(registering, kafka, registry, tmp_path):
    topic, other = kafka.create_topic(), kafka.create_topic()
    # Each target holds a sound schema, so following a pointer would end in a 200.
    (tmp_path / "outside.json").write_text("{}")
    (tmp_path / "outside.proto").write_text('syntax = "proto3"; message Outside {}')
    deep = 5000

    def importing(path):
        return "protobuf", f'syntax = "proto3"; import "{path}"; message A {{ Outside o = 1; }}', "import"

    def send(format, text):
        body = {"valueFormat": format, "valueSchema": text, "records": [{"value": {}}]}
        return registering.post(f"/producers/{topic}", body)

    with RegistryProxy(registry.url) as outside, ThreadPoolExecutor(4) as threads:
        outside.answer = lambda *_: (200, "application/json", b"{}")
        hostile = [
            ("jsonschema", json.dumps({"$ref": f"{outside.url}/a.json"}), "$ref"),
            ("jsonschema", json.dumps({"$id": f"{outside.url}/", "allOf": [{"$ref": "a.json"}]}), "$ref"),
            ("jsonschema", json.dumps({"$ref": (tmp_path / "outside.json").as_uri()}), "$ref"),
            importing(f"{outside.url}/outside.proto"),
            importing(tmp_path / "outside.proto"),
            importing(f"{'../' * 10}{str(tmp_path)[1:]}/outside.proto"),
            ("jsonschema", '{"not":' * deep + "{}" + "}" * deep, "deep"),
            ("avro", '{"type":"map","values":' * deep + '"int"' + "}" * deep, "deep"),
            ("protobuf", 'syntax = "proto3";' + "message A {" * 500 + "}" * 500, "nest"),
        ]
        replies = [threads.submit(send, format, text) for format, text, _ in hostile]
        answered = 0
        while not answered or not all(reply.done() for reply in replies):
            registering.post(
                f"/producers/{other}", {"valueFormat": "json", "records": [{"value": 1}]}
            ).checked()
            answered += 1

    for reply, (_, text, mention) in zip(replies, hostile, strict=True):
        assert reply.result().status == 400 and mention in reply.result().text.lower(), text[:100]
    assert outside.calls == []
    assert kafka.read(topic) == [] and len(kafka.read(other)) == answered
    assert registry.request("GET", f"/subjects/{topic}-value/versions").status == 404


def test_a_registered_schema_cannot_point_outside_either(sidecar, kafka, registry, registry_proxy):
    topic = kafka.create_topic()
    schema = {"$schema": DRAFT_7, "properties": {"a": {"$ref": f"{registry_proxy.url}/a.json"}}}
    registry.register(f"{topic}-value", json.dumps(schema), "JSON")

    reply = sidecar.post(f"/producers/{topic}", {"records": [{"value": {"a": 1}}]})
    described = sidecar.request("GET", f"/producers/{topic}").checked().json

    assert reply.status == 400 and "$ref" in reply.text
    assert described["example"] is None and "could not make an example" in described["note"]
    assert registry_proxy.calls == []


@pytest.mark.parametrize("strategy", ["record_name", "topic_record_name"])
def test_record_name_strategies_let_one_topic_hold_several_types(start_sidecar, kafka, registry, strategy):
    topic, package = kafka.create_topic(), f"p{uuid.uuid4().hex}"
    schemas = {
        "A": ("avro", record_schema(f"{package}.A", n="int")),
        "J": ("jsonschema", json.dumps({"$schema": DRAFT_7, "title": f"{package}.J"})),
        "P": ("protobuf", f'syntax = "proto3"; package {package}; message P {{ int32 n = 1; }}'),
    }
    config = {"topics": {topic: {"value_subject_strategy": strategy, "auto_register": True}}}
    sidecar = start_sidecar("--kafka", kafka.servers, "--registry", registry.url, config=config)

    def send(**envelope):
        return sidecar.post(f"/producers/{topic}", envelope | {"records": [{"value": {"n": 1}}]})

    ids = []
    for name, (format, text) in schemas.items():
        id = send(valueFormat=format, valueSchema=text).checked().json["value_schema_id"]
        subject = f"{package}.{name}" if strategy == "record_name" else f"{topic}-{package}.{name}"
        assert registry.request("GET", f"/subjects/{subject}/versions/latest").json["id"] == id
        send(valueSchemaId=id).checked()
        ids += [id, id]

    elsewhere = send(
        valueSchemaId=registry.register(uuid.uuid4().hex, record_schema(f"{package}.X", n="int"))
    )
    assert elsewhere.status == 400 and f"{package}.X" in elsewhere.text
    assert strategy in send().text
    assert strategy in sidecar.request("GET", f"/producers/{topic}").json["note"]
    assert [int.from_bytes(message.value()[1:5]) for message in kafka.read(topic)] == ids
