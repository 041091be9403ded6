import gzip
import json
from datetime import datetime

import pytest

from tests.e2e.streams import OpenStream, as_lines, codes, records_path, text_record
from tests.e2e.tallies import schema_id, tally_schema, values


def milliseconds(report):
    return round(datetime.fromisoformat(report["timestamp"]).timestamp() * 1000)


def test_one_record_is_reported_as_it_was_written(sidecar, kafka, registry):
    topic = kafka.create_topic(partitions=2)
    id = registry.register(f"{topic}-value", tally_schema())
    record = {
        "partition_id": 1,
        "timestamp": "2025-03-04T06:07:08.123+01:00",
        "headers": [{"name": "a", "value": "Yg=="}, {"name": "c"}],
        "key": {"type": "string", "data": "ké"},
        "value": {"data": {"count": 3}},
    }
    reply = sidecar.post(records_path(topic), record)
    assert reply.json == {
        "error_code": 200,
        "cluster_id": "ours",
        "topic_name": topic,
        "partition_id": 1,
        "offset": 0,
        "timestamp": "2025-03-04T05:07:08.123Z",
        "key": {"type": "STRING", "size": 3},
        "value": {
            "type": "AVRO",
            "subject": f"{topic}-value",
            "schema_id": id,
            "schema_version": 1,
            "size": 6,
        },
    }
    [message] = kafka.read(topic)
    assert (message.key().decode(), schema_id(message), message.value()[5:]) == ("ké", id, b"\x06")
    assert (message.headers(), message.timestamp()[1]) == (
        [("a", b"b"), ("c", None)],
        milliseconds(reply.json),
    )


@pytest.mark.parametrize("stamping", ["CreateTime", "LogAppendTime"])
def test_the_reported_timestamp_is_the_one_on_the_topic(sidecar, kafka, stamping):
    topic = kafka.create_topic(config={"message.timestamp.type": stamping})
    records = [text_record("a"), text_record("b", timestamp="2025-01-01T00:00:00Z")]
    reported = [milliseconds(sidecar.post(records_path(topic), record).json) for record in records]
    assert reported == [message.timestamp()[1] for message in kafka.read(topic)]


def test_an_absent_value_is_a_tombstone(sidecar, kafka):
    topic = kafka.create_topic()
    assert "value" not in sidecar.post(records_path(topic), {"key": {"data": "k"}}).checked().json
    assert [(message.key(), message.value()) for message in kafka.read(topic)] == [(b"k", None)]


@pytest.fixture(scope="module")
def typed(kafka, registry):
    topic = kafka.create_topic()
    registry.register(f"{topic}-value", tally_schema())
    return topic


@pytest.mark.parametrize(
    ("body", "code", "mentions"),
    [
        ("", 400, "empty"),
        ('{"value":', 400, "ends too soon"),
        ("[{},{}]", 400, "no array"),
        ("{}".encode("utf-16"), 400, "UTF-8"),
        (b'{"key":{"data":"\xe9"}}', 400, "UTF-8"),
        ({"vaule": {}}, 400, '"value"'),
        ({"value": {"schema_version": 1}}, 400, '"data": null'),
        ({"value": {"data": {"count": "1"}}}, 400, "value.data.count"),
        ({"value": {"schema_id": 999_999, "data": {}}}, 422, "42207"),
        ({"value": {"subject": "s", "subject_name_strategy": "RECORD_NAME", "data": {}}}, 400, "not both"),
        (text_record("a"), 400, "allow_schemaless"),
        ({"partition_id": -1}, 40402, "partition_id"),
        ({"timestamp": "2025-01-01T00:00:00"}, 400, "timestamp"),
        ({"timestamp": "1970-01-01T00:00:00Z"}, 400, "timestamp"),
        ({"headers": [{"name": "h", "value": "?"}]}, 400, "base64"),
    ],
)
def test_a_single_bad_record_gets_a_real_status(sidecar, kafka, typed, body, code, mentions):
    reply = sidecar.post(records_path(typed), body)
    assert (reply.status, reply.json["error_code"]) == (int(str(code)[:3]), code)
    assert mentions in reply.json["message"]
    assert kafka.read(typed, committed=False) == []


def test_a_chunked_body_that_ends_after_one_record_gets_a_real_status(sidecar, typed):
    with OpenStream(sidecar, typed) as stream:
        stream.send({"value": {"data": "no tally"}})
        stream.send()
        assert stream.response.status == 400


def test_a_single_record_honours_dry_run_gzip_and_idempotency_key(sidecar, kafka):
    topic = kafka.create_topic()
    path, key = records_path(topic), {"Idempotency-Key": topic}
    assert sidecar.post(f"{path}?dryRun=true", text_record("dry")).json["dryRun"] is True
    body = b"\xef\xbb\xbf" + json.dumps(text_record("once"), indent=2).encode()
    first = sidecar.post(path, gzip.compress(body), key | {"Content-Encoding": "gzip"}).checked()
    assert sidecar.post(path, body, key).body == first.body
    assert sidecar.post(path, text_record("other"), key).status == 422
    assert values(kafka, topic) == ["once"]


@pytest.mark.parametrize(
    ("query", "headers"), [("?dryRun=true", {}), ("?atomic=true", {}), ("", {"Idempotency-Key": "k"})]
)
def test_options_that_independent_records_cannot_honour_are_refused(sidecar, kafka, typed, query, headers):
    stream = sidecar.post(records_path(typed) + query, as_lines([{}, {}]), headers)
    batch = sidecar.post(f"{records_path(typed)}:batch{query}", {"entries": [{"id": "a"}]}, headers)
    assert [(reply.status, "not offered" in reply.text) for reply in (stream, batch)] == [(400, True)] * 2
    assert kafka.read(typed, committed=False) == []


def test_a_batchs_entries_stand_or_fall_alone(sidecar, kafka):
    topic = kafka.create_topic()
    entries = [
        text_record("first", id="a"),
        text_record(2, id="b"),
        {"id": "c", "value": {"type": "JSON", "data": [3]}},
        text_record("lost", id="d", partition_id=7),
        text_record("last", id="e"),
    ]
    reply = sidecar.post(f"{records_path(topic)}:batch", {"entries": entries})
    assert reply.status == 207
    assert [(entry["id"], entry["offset"]) for entry in reply.json["successes"]] == [
        ("a", 0),
        ("c", 1),
        ("e", 2),
    ]
    assert ([entry["id"] for entry in reply.json["failures"]], codes(reply.json["failures"])) == (
        ["b", "d"],
        [400, 40402],
    )
    assert values(kafka, topic) == ["first", "[3]", "last"]


@pytest.mark.parametrize("ids", [[], ["a", "a"], [1], ["a b"], [None], list(map(str, range(51)))])
def test_a_batch_needs_1_to_50_distinct_ids(sidecar, typed, ids):
    reply = sidecar.post(f"{records_path(typed)}:batch", {"entries": [{"id": id} for id in ids]})
    assert (reply.status, reply.json["error_code"]) == (422, 42208)
