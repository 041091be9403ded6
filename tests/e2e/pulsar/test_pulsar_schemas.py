import json

import pulsar as pulsar_client
import pytest
from pulsar.schema import AvroSchema, Double, Integer, JsonSchema, Long, Record, String, StringSchema

from tests.e2e.pulsar.calls import NOTE, create_namespace, produce, refusal, say, tally
from tests.services.process import wait_until
from tests.services.pulsar_topics import connect, exists, read, upload, versions

ONE = {"value": {"count": 1}}
PROTO = 'syntax = "proto3"; package shop; message Other {} message Tally { int32 count = 1; }'


def stamps(pulsar, topic):
    return [message._message.int_schema_version() for message in read(pulsar, topic)]


def consume(pulsar, topic, schema, count):
    with connect(pulsar) as client:
        consumer = client.subscribe(
            topic, "typed", schema=schema, initial_position=pulsar_client.InitialPosition.Earliest
        )
        return [consumer.receive(30_000).value() for _ in range(count)]


def test_pythons_typed_consumer_reads_across_a_change(pulsar, front, topic):
    upload(pulsar, topic, "AVRO", tally())
    replies = [produce(front, topic, ONE)]
    upload(pulsar, topic, "AVRO", tally(NOTE))
    replies += [
        produce(front, topic, {"value": {"count": 2, "note": "new"}}),
        produce(front, topic, {"value": {"count": 3}}, valueSchemaVersion=0),
    ]
    assert [reply.json["value_schema_version"] for reply in replies] == stamps(pulsar, topic) == [0, 1, 0]
    assert consume(pulsar, topic, AvroSchema(None, tally(NOTE)), 3) == [
        {"count": 1, "note": "none"},
        {"count": 2, "note": "new"},
        {"count": 3, "note": "none"},
    ]


def test_pythons_json_consumer(pulsar, front, topic):
    class Reading(Record):
        sensor = String()
        count = Integer(required=True, default=7, required_default=True)
        at = Long()
        level = Double()

    upload(pulsar, topic, "JSON", Reading.schema())
    produce(
        front, topic, {"value": {"sensor": {"string": "é"}, "at": "9007199254740993", "level": 0.1}}
    ).checked()
    assert "records[0].value.count" in refusal(produce(front, topic, {"value": {"count": "7"}}))
    [got] = consume(pulsar, topic, JsonSchema(Reading), 1)
    assert (got.sensor, got.count, got.at, got.level) == ("é", 7, 9007199254740993, 0.1)


@pytest.mark.parametrize("by_client", [False, True])
def test_a_string_topic_gets_no_new_version(pulsar, front, topic, by_client):
    if by_client:
        with connect(pulsar) as client:
            client.create_producer(topic, schema=StringSchema())
    else:
        upload(pulsar, topic, "STRING")
    produce(front, topic, {"value": "é"}).checked()
    say(front, topic, "named").checked()
    assert "expected a string" in refusal(produce(front, topic, ONE))
    assert (stamps(pulsar, topic), versions(pulsar, topic)) == ([0, 0], [(0, "STRING")])
    assert [message.data().decode() for message in read(pulsar, topic)] == ["é", "named"]


@pytest.mark.parametrize("type", ["AVRO", "JSON"])
def test_known_text_gives_its_version_however_it_is_laid_out(pulsar, front, topic, type):
    upload(pulsar, topic, type, tally())
    upload(pulsar, topic, type, tally(NOTE))
    text = json.dumps({"doc": "More words.", **tally(count={"type": "int"})}, indent=3)
    for format in ({}, {"valueFormat": "avro"}):
        assert produce(front, topic, ONE, valueSchema=text, **format).json["value_schema_version"] == 0
    assert (stamps(pulsar, topic), len(versions(pulsar, topic))) == ([0, 0], 2)


def test_new_text_is_registered_only_for_a_real_and_good_request(pulsar, front, registering, topic):
    new = {"valueFormat": "avro", "valueSchema": tally()}
    assert "auto_register" in refusal(produce(front, topic, ONE, **new))
    assert produce(registering, topic, ONE, query="?dryRun=true", **new).status == 200
    assert produce(registering, topic, {"value": {"count": "x"}}, **new).status == 400
    assert produce(registering, topic, {**ONE, "partition": 1}, **new).status == 400
    assert produce(registering, "absent", ONE, **new).status == 404
    assert (versions(pulsar, topic), versions(pulsar, "absent"), exists(pulsar, "absent")) == ([], [], False)
    assert produce(registering, topic, ONE, **new).json["value_schema_version"] == 0
    assert produce(registering, topic, ONE, valueSchema=tally(NOTE)).json["value_schema_version"] == 1
    assert stamps(pulsar, topic) == [0, 1]


@pytest.mark.parametrize("query", ["", "?dryRun=true"])
def test_the_brokers_reason_for_refusing_text(pulsar, registering, topic, query):
    upload(pulsar, topic, "AVRO", tally())
    incompatible = produce(
        registering, topic, {"value": {"count": "x"}}, valueSchema=tally(count="string"), query=query
    )
    assert "Unable to read schema" in refusal(incompatible)
    locked = pulsar.create_topic(f"{create_namespace(pulsar, is_allow_auto_update_schema=False)}/tallies")
    upload(pulsar, locked, "AVRO", tally())
    forbidden = produce(registering, locked, ONE, valueSchema=tally(NOTE), query=query)
    assert "auto updating is disabled" in refusal(forbidden)
    produce(registering, locked, ONE, valueSchema=tally(), query=query).checked()
    assert versions(pulsar, topic) == versions(pulsar, locked) == [(0, "AVRO")]


def test_text_for_the_json_type(pulsar, registering, topic):
    json_schema = produce(registering, topic, ONE, valueFormat="jsonschema", valueSchema={"type": "object"})
    assert "by an Avro schema" in refusal(json_schema)
    produce(registering, topic, ONE, valueFormat="jsonschema", valueSchema=tally(NOTE)).checked()
    assert versions(pulsar, topic) == [(0, "JSON")]
    assert read(pulsar, topic)[0].data() == b'{"count":1,"note":"none"}'


def test_proto_text_becomes_a_native_definition(pulsar, front, registering, topic):
    named = {"valueFormat": "protobuf", "valueMessage": "shop.Tally"}
    produce(registering, topic, ONE, valueSchema=PROTO, **named).checked()
    produce(front, topic, ONE, valueSchema=f"// Again.\n{PROTO}", **named).checked()
    produce(front, topic, ONE).checked()
    assert versions(pulsar, topic) == [(0, "PROTOBUF_NATIVE")]
    assert [message.data() for message in read(pulsar, topic)] == [b"\x08\x01"] * 3


@pytest.mark.parametrize(
    ("envelope", "says"),
    [
        ({"valueSchemaId": 0}, "no schema ids"),
        ({"valueSchemaSubject": "other-value"}, '"other-value"'),
        ({"valueSchemaVersion": 1}, "no version 1"),
        ({"keySchemaVersion": 0}, "key-value schemas"),
        ({"keyFormat": "avro"}, "key-value schemas"),
        ({"valueFormat": "json"}, "allow_schemaless"),
        ({"valueSchema": '"string"'}, "only if it is a record"),
    ],
)
def test_what_a_request_cannot_name(pulsar, front, topic, envelope, says):
    upload(pulsar, topic, "AVRO", tally())
    assert says in refusal(produce(front, topic, {"key": "k", **ONE}, **envelope))


def test_a_request_may_name_its_own_topic_as_the_subject(pulsar, front, topic):
    upload(pulsar, topic, "AVRO", tally())
    for subject in (f"{topic}-value", front.request("GET", f"/producers/{topic}").json["value"]["subject"]):
        assert produce(front, topic, ONE, valueSchemaSubject=subject).status == 200


def test_types_that_cannot_be_written_are_named(pulsar, front):
    part = tally()
    key_value = {"key.schema.type": "AVRO", "value.schema.type": "AVRO", "kv.encoding.type": "INLINE"}
    for type, schema, properties, says in [
        ("KEY_VALUE", {"key": part, "value": part}, key_value, "KEY_VALUE"),
        ("INT32", "", {}, "INT32"),
        ("STRING", "", {"__charset": "UTF-16"}, "UTF-16"),
    ]:
        topic = pulsar.create_topic()
        upload(pulsar, topic, type, schema, properties)
        assert says in refusal(produce(front, topic, {"value": "x"}))
        assert says in refusal(say(front, topic, "x"))


def test_the_example_works_as_it_is(pulsar, front, topic):
    upload(pulsar, topic, "JSON", tally({"name": "blob", "type": "bytes"}))
    example = front.request("GET", f"/producers/{topic}").json["example"]
    assert front.post(f"/producers/{topic}", example).json["value_schema_version"] == 0


def test_a_stream_keeps_its_order_across_versions(pulsar, front, topic):
    upload(pulsar, topic, "JSON", tally())
    upload(pulsar, topic, "JSON", tally(NOTE))
    records = [{"value": {"schema_version": n % 2, "data": {"count": n}}} for n in range(6)]
    reply = front.post(f"/v3/clusters/pulsar/topics/{topic}/records", "".join(map(json.dumps, records)))
    assert [json.loads(report)["error_code"] for report in reply.text.splitlines()] == [200] * 6
    assert [json.loads(message.data())["count"] for message in read(pulsar, topic)] == list(range(6))
    assert stamps(pulsar, topic) == [0, 1] * 3


def test_a_cached_schema_is_not_brought_back_to_a_replaced_topic(pulsar, front, topic):
    upload(pulsar, topic, "AVRO", tally())
    produce(front, topic, ONE, valueSchemaVersion=0, query="?dryRun=true").checked()
    pulsar.request("DELETE", f"/admin/v2/persistent/public/default/{topic}").checked()
    pulsar.create_topic(topic)
    upload(pulsar, topic, "AVRO", tally(NOTE))
    assert "deleted or replaced" in refusal(produce(front, topic, ONE, valueSchemaVersion=0), 503)
    wait_until(lambda: produce(front, topic, ONE, valueSchemaVersion=0).status == 200, "a retry", seconds=2)
    assert versions(pulsar, topic) == [(0, "AVRO")]
    assert [message.data() for message in read(pulsar, topic)] == [b"\x02\x08none"]
