"""/events on real Kafka and a real registry, read back by fastavro and the CloudEvents SDK."""

import gzip
import io
import json
import uuid
from urllib.parse import quote

import fastavro
import pytest
from cloudevents.core.bindings import http as http_binding
from cloudevents.core.bindings import kafka as kafka_binding
from cloudevents.core.v1.event import CloudEvent
from google.protobuf.duration_pb2 import Duration

from tests.cli.commands import config_file, run
from tests.e2e.tallies import post_together, schema_id, tally_schema
from tests.services.sidecar import Sidecar

NDJSON = {"Content-Type": "application/x-ndjson"}
AVRO = {"Content-Type": "avro/binary"}
PROTOBUF = {"Content-Type": "application/x-protobuf"}
BATCH = {"Content-Type": "application/cloudevents-batch+json"}


@pytest.fixture(scope="module")
def dead(kafka):
    return kafka.create_topic()


@pytest.fixture(scope="module")
def events(kafka, registry, dead):
    topics = {
        "json-*": {"value_format": "json"},
        "hook-*": {
            "value_format": "json",
            "key_field": "/order/id",
            "copy_headers": ["X-Event", "x-correlation-id"],
        },
        "diverting-*": {"dead_letter": dead},
        "deleting-*": {"absent_value": "tombstone"},
    }
    with Sidecar("--kafka", kafka.servers, "--registry", registry.url, config={"topics": topics}) as sidecar:
        yield sidecar


@pytest.fixture
def topic(kafka, registry):
    def create(prefix="plain", schema=None, **options):
        name = kafka.create_topic(f"{prefix}-{uuid.uuid4().hex[:12]}", **options)
        if schema:
            registry.register(f"{name}-value", schema)
        return name

    return create


def avro(payload, schema=None):
    return fastavro.schemaless_reader(io.BytesIO(payload[5:]), json.loads(schema or tally_schema()))


def counts(kafka, topic):
    return [avro(message.value())["count"] for message in kafka.read(topic)]


def test_json_in_each_shape_is_written_under_the_topics_schema(events, kafka, topic):
    name = topic(schema=tally_schema())
    reply = events.post(
        f"/events/{name}", '{\n  "count": 1\n}\n', {"Content-Type": "application/x-www-form-urlencoded"}
    )
    assert reply.json == events.post(f"/producers/{name}", {"records": [{"value": {"count": 2}}]}).json | {
        "offsets": [{"partition": 0, "offset": 0}]
    }
    events.post(f"/events/{name}?split=true", [{"count": 3}, {"count": 4}]).checked()
    lines = gzip.compress(b'\xef\xbb\xbf{"count":5}\r\n\r\n {"count":6}\r{"count":7}')
    events.post(f"/events/{name}", lines, NDJSON | {"Content-Encoding": "gzip"}).checked()
    assert events.post(f"/events/{name}?dryRun=true", {"count": 8}).json["dryRun"]
    assert events.post(f"/events/{name}?split=true", [], {"Idempotency-Key": "k"}).json["offsets"] == []
    assert counts(kafka, name) == [1, 2, 3, 4, 5, 6, 7]
    assert all(dict(message.headers())["X-Correlation-Id"] for message in kafka.read(name))


def test_the_query_pins_a_schema_and_a_partition(events, kafka, registry, topic):
    name = topic(schema=tally_schema(), partitions=3)
    first = events.post(f"/events/{name}", {"count": 0}).json["value_schema_id"]
    registry.register(f"{name}-value", tally_schema("note"))
    for query in ("schemaVersion=1", f"schemaId={first}", "schemaVersion=latest"):
        events.post(f"/events/{name}?partition=2&key=k&{query}", {"count": 1}).checked()
    written = [message for message in kafka.read(name) if message.key()]
    assert [(m.partition(), schema_id(m) == first) for m in written] == [(2, True), (2, True), (2, False)]


def test_text_and_bytes_go_only_to_a_topic_with_no_schema(events, kafka, topic):
    name, typed = topic(), topic(schema=tally_schema())
    sent = [
        (b"null", "text/plain"),
        ("é\n".encode(), "text/csv"),
        (b"\xff\0", "image/png"),
        (b"", "text/plain"),
    ]
    for body, content_type in sent:
        events.post(f"/events/{name}?key=null", body, {"Content-Type": content_type}).checked()
        assert (
            "takes the Content-Type"
            in events.post(f"/events/{typed}", body, {"Content-Type": content_type}).text
        )
    assert "?format=json" in events.post(f"/events/{name}", b'{"a": 1}').json["description"]
    for format in ("json", "binary"):
        events.post(f"/events/{name}?format={format}&key=null", b'{"a": 1}').checked()
    assert [message.value() for message in kafka.read(name)] == [*dict(sent), b'{"a":1}', b'{"a": 1}']
    assert {message.key() for message in kafka.read(name)} == {b"null"}
    assert kafka.read(typed) == []


def test_ready_encoded_payloads_are_checked_and_framed(events, kafka, registry, topic):
    tallies, spans = topic(schema=tally_schema()), topic()
    proto = 'syntax = "proto3"; message A { string a = 1; } message Span { int64 s = 1; int32 ns = 2; }'
    registry.register(f"{spans}-value", proto, "PROTOBUF")
    span = Duration(seconds=-5, nanos=-7).SerializeToString()
    id = events.post(f"/events/{tallies}", b"\x54", AVRO).json["value_schema_id"]
    events.post(f"/events/{spans}?message=Span", span, PROTOBUF).checked()
    [written] = kafka.read(tallies)
    refused = [
        events.post(f"/events/{tallies}", written.value(), AVRO),
        events.post(f"/events/{tallies}", b"", AVRO),
        events.post(f"/events/{spans}", span, PROTOBUF),
        events.post(f"/events/{tallies}", span, PROTOBUF),
        events.post(f"/events/{spans}", b"\x54", AVRO),
    ]
    assert [reply.status for reply in refused] == [400, 400, 400, 415, 415]
    assert (schema_id(written), counts(kafka, tallies)) == (id, [42])
    assert [message.value()[5:] for message in kafka.read(spans)] == [b"\x02\x02" + span]


def test_a_webhook_gets_its_key_and_its_headers_from_the_settings(events, kafka, topic):
    name = topic("hook")
    headers = {"x-event": "paid", "X-Correlation-ID": "c1", "X-Other": "no", "Authorization": "Bearer secret"}
    events.post(f"/events/{name}?signature=abc", {"order": {"id": "o1"}}, headers).checked()
    events.post(f"/events/{name}?split=true", [{"order": {"id": 2}}, {"order": {"id": None}}]).checked()
    events.post(f"/events/{name}?key={quote('é &/+')}", {}).checked()
    assert "/order/id" in events.post(f"/events/{name}", {"order": {}}).json["description"]
    messages = kafka.read(name)
    assert [message.key() for message in messages] == [b"o1", b"2", None, "é &/+".encode()]
    assert messages[0].headers() == [("X-Correlation-Id", b"c1"), ("X-Event", b"paid")]


@pytest.mark.parametrize(
    ("schema", "text", "key"),
    [('"string"', "12", "12"), ('"int"', "12", 12), (tally_schema(), '{"count":12}', {"count": 12})],
)
def test_a_key_in_the_query_is_written_as_on_producers(events, kafka, registry, topic, schema, text, key):
    name = topic("json")
    registry.register(f"{name}-key", schema)
    events.post(f"/events/{name}?key={quote(text)}", "1").checked()
    events.post(f"/producers/{name}", {"records": [{"key": key, "value": 1}]}).checked()
    assert events.post(f"/events/{name}?key=null", "1").status == (200 if schema == '"string"' else 400)
    ours, theirs, *_ = (message.key() for message in kafka.read(name))
    assert (ours, avro(ours, schema)) == (theirs, key)


def test_requests_that_cross_together_keep_their_own_keys(events, kafka, topic):
    name = topic("json")
    replies = post_together(events, [(f"/events/{name}?key={n}&atomic=false", [n]) for n in range(100)])
    assert {status for status, _ in replies} == {200}
    assert {m.key(): m.value() for m in kafka.read(name)} == {b"%d" % n: b"[%d]" % n for n in range(100)}


def test_null_is_a_tombstone_only_where_the_topic_says_so(events, kafka, topic):
    name, deleting = topic(schema=tally_schema()), topic("deleting", tally_schema())
    assert "absent_value" in events.post(f"/events/{name}?key=k", " null\n").json["description"]
    events.post(f"/events/{deleting}?key=k", "null").checked()
    assert (kafka.read(name), [message.value() for message in kafka.read(deleting)]) == ([], [None])


def test_bad_lines_are_listed_or_diverted_as_they_were_sent(events, kafka, dead, topic):
    lines = [b'{"count":1}', b'{"count": "two"}', b'{"count":', b'"caf\xe9"', b"null", b'{"count":6}']
    name, diverting = topic(schema=tally_schema()), topic("diverting", tally_schema())
    errors = events.post(f"/events/{name}", b"\n".join(lines), NDJSON).json["errors"]
    assert [error[:10] for error in errors] == [f"records[{index}]" for index in (1, 2, 3, 4)]
    assert len(events.post(f"/events/{name}", "x\n" * 50, NDJSON).json["errors"]) == 20
    reply = events.post(f"/events/{diverting}?key=k", b"\n".join(lines), NDJSON).checked()
    assert [letter["index"] for letter in reply.json["deadLetters"]] == [1, 2, 3, 4]
    assert events.post(f"/events/{diverting}?key=k", b"\x80", AVRO).json["deadLetters"]
    assert events.post(f"/events/{diverting}?key=k", b"{ broken").json["deadLetters"]
    letters = [m for m in kafka.read(dead) if dict(m.headers())["dead_letter.topic"] == diverting.encode()]
    assert [(m.key(), m.value()) for m in letters] == [(b"k", v) for v in (*lines[1:5], b"\x80", b"{ broken")]
    assert (counts(kafka, name), counts(kafka, diverting)) == ([], [1, 6])


def test_a_retry_must_repeat_all_that_decides_the_record(events, kafka, topic):
    name = topic("hook")
    sent = {"ce-specversion": "1.0", "ce-id": "1", "ce-source": "/s", "ce-type": "t", "Idempotency-Key": name}

    def status(query="key=a", **changed):
        return events.post(f"/events/{name}?{query}", "{}", sent | changed).status

    assert status() == status("ts=2&key=%61", **{"X-Event": "again", "ce-traceparent": "00-1"}) == 200
    assert status("key=b") == status("key=a&partition=0") == status(**{"ce-id": "2"}) == 422
    assert status(**{"Content-Type": "text/plain"}) == 422
    assert len(kafka.read(name)) == 1


def test_check_passes_over_patterns_but_tries_their_settings(kafka, tmp_path):
    topics = {"log*": {"dead_letter": "no-such-topic", "copy_headers": ["Cookie"]}}
    checked = run("check", "--kafka", kafka.servers, "--config", config_file(tmp_path, {"topics": topics}))
    failed = [line.split(":")[0] for line in checked.stdout.splitlines() if line.startswith("FAIL")]
    assert failed == ["FAIL  configuration", "FAIL  topic no-such-topic"]


def cloud_event(data, content_type="application/json", **extensions):
    attributes = {"type": "com.example.paid", "source": "/shop", "subject": 'a "b" 100% €', **extensions}
    return CloudEvent(attributes | ({"datacontenttype": content_type} if content_type else {}), data)


def send(events, topic, mode, sent):
    if mode == "batch":  # the SDK has no batch mode, which is an array of its structured bodies
        bodies = b",".join(http_binding.to_structured_event(event).body for event in sent)
        return [events.post(f"/events/{topic}", b"[%b]" % bodies, BATCH)]
    requests = map(getattr(http_binding, f"to_{mode}_event"), sent)
    return [events.post(f"/events/{topic}", request.body, request.headers) for request in requests]


def read_events(kafka, topic):
    messages = (kafka_binding.KafkaMessage(dict(m.headers()), m.key(), m.value()) for m in kafka.read(topic))
    return [kafka_binding.from_kafka_event(message) for message in messages if "ce_id" in message.headers]


@pytest.mark.parametrize("mode", ["binary", "structured", "batch"])
def test_the_sdk_reads_back_what_it_sent(events, kafka, topic, mode):
    name = topic("json")
    sent = [
        cloud_event({"total": 12.5, "note": "é"}, partitionkey="customer 1"),
        cloud_event('<a b="é"/>', "text/xml"),
        cloud_event(b"\xff\x00", "application/octet-stream", partitionkey="2"),
        cloud_event(None),
    ]
    for reply in send(events, name, mode, sent):
        reply.checked()
    assert [(event.get_attributes(), event.get_data()) for event in read_events(kafka, name)] == [
        (event.get_attributes(), event.get_data()) for event in sent
    ]
    assert [message.key() for message in kafka.read(name)] == [b"customer 1", None, b"2", None]


@pytest.mark.parametrize("mode", ["binary", "structured", "batch"])
def test_an_events_data_is_encoded_by_the_topics_schema(events, kafka, dead, topic, mode):
    name = topic("diverting", tally_schema())
    good, bad = cloud_event({"count": 300}), cloud_event({"count": "many"})
    send(events, name, mode, [good, bad, cloud_event(None, partitionkey="would be deleted")])
    send(events, name, mode, [cloud_event(b"\xd8\x04", "application/avro")])
    written, ready = read_events(kafka, name)
    assert written.get_attributes() == good.get_attributes() | {"datacontenttype": "application/avro"}
    assert avro(written.get_data()) == avro(ready.get_data()) == {"count": 300}
    [letter] = [event for event in read_events(kafka, dead) if event.get_id() == bad.get_id()]
    assert (letter.get_attributes(), letter.get_data()) == (bad.get_attributes(), bad.get_data())
