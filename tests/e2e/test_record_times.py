"""A record's timestamp in the wrong unit, which retention would soon delete."""

import time

import pytest

JSON_V2 = {"Content-Type": "application/vnd.kafka.json.v2+json"}
SECONDS = 1_798_880_017
MIDNIGHT = 1_799_280_000  # and, as milliseconds, a whole minute in 1970


@pytest.mark.parametrize(
    ("timestamp", "unit"), [(SECONDS, "seconds"), (MIDNIGHT, "seconds"), (SECONDS * 10**6, "microseconds")]
)
@pytest.mark.parametrize("route", ["producers", "topics"])
def test_a_timestamp_in_another_unit_is_refused_by_name(sidecar, kafka, route, timestamp, unit):
    topic = kafka.create_topic()
    body = {"records": [{"value": 1}, {"value": 2, "timestamp": timestamp}]}
    if route == "producers":
        body["valueFormat"] = "json"
    reply = sidecar.post(f"/{route}/{topic}", body, JSON_V2)
    assert reply.status == 400
    assert "records[1].timestamp" in reply.text and f"looks like {unit}" in reply.text
    assert kafka.read(topic) == []


def test_milliseconds_where_v3_counts_seconds_are_refused_by_name(sidecar, kafka):
    record = {"value": {"type": "JSON", "data": 1}, "timestamp": SECONDS * 1000}
    reply = sidecar.post(f"/v3/clusters/c/topics/{kafka.create_topic()}/records", record)
    assert (reply.status, "looks like milliseconds" in reply.text) == (400, True)


def test_a_topic_may_lift_the_check(start_sidecar, kafka):
    topic, now = kafka.create_topic(), time.time_ns() // 10**6
    sidecar = start_sidecar("--kafka", kafka.servers, config={"topics": {topic: {"check_times": False}}})
    records = [{"value": 1, "timestamp": stamp} for stamp in (SECONDS, now)]
    sidecar.post(f"/producers/{topic}", {"valueFormat": "json", "records": records}).checked()
    assert [message.timestamp()[1] for message in kafka.read(topic)] == [SECONDS, now]
