"""Bad records: listed together in a refusal, or sent to a dead-letter topic."""

import json

import pytest

from tests.e2e.tallies import tallies, tally_schema
from tests.services.sidecar import Sidecar


@pytest.fixture(scope="module")
def dead(kafka):
    return kafka.create_topic()


@pytest.fixture(scope="module")
def diverting(kafka, registry, dead):
    config = {"topic_defaults": {"dead_letter": dead}, "topics": {"undeliverable": {"dead_letter": "absent"}}}
    with Sidecar("--kafka", kafka.servers, "--registry", registry.url, config=config) as sidecar:
        yield sidecar


@pytest.fixture
def topic(kafka, registry):
    name = kafka.create_topic()
    registry.register(f"{name}-value", tally_schema())
    return name


def letters_from(kafka, dead, topic):
    found = [(message, dict(message.headers())) for message in kafka.read(dead)]
    return [(m.key(), m.value(), h) for m, h in found if h["dead_letter.topic"] == topic.encode()]


def test_a_refusal_lists_every_bad_record_up_to_twenty(sidecar, kafka, topic):
    reply = sidecar.post(f"/producers/{topic}", tallies(1, "two", 3, 4.5))
    assert (reply.status, reply.json["description"][:22]) == (400, "records[1].value.count")
    assert [error.partition(".")[0] for error in reply.json["errors"]] == ["records[1]", "records[3]"]
    batches = [{"topic": topic, **tallies(*["bad"] * 15)} for _ in range(3)]
    errors = sidecar.post("/producers", {"batches": batches}).json["errors"]
    assert (len(errors), errors[-1][:22]) == (20, "batches[1]: records[4]")
    assert kafka.read(topic) == []


@pytest.mark.parametrize("query", ["", "?atomic=true"])
def test_a_bad_record_goes_as_it_was_sent_and_the_rest_are_written(diverting, kafka, dead, topic, query):
    body = '{"records":[{"value":{"count":1}},{"key":"k","value":{"count": 2.50}},{"value":{"count":3}}]}'
    first, again = (
        diverting.post(f"/producers/{topic}{query}", body, {"Idempotency-Key": topic}) for _ in "12"
    )
    assert (first.status, first.json) == (200, again.json)
    [told] = first.json["deadLetters"]
    assert (told["index"], told["topic"], told["reason"][:12]) == (1, dead, "value.count:")
    [(key, value, headers)] = letters_from(kafka, dead, topic)
    assert (key, value, headers["dead_letter.reason"]) == (
        b'"k"',
        b'{"count": 2.50}',
        told["reason"].encode(),
    )
    assert [message.value()[5:] for message in kafka.read(topic)] == [b"\x02", b"\x06"]
    assert first.json["offsets"][1]["offset"] == kafka.read(dead)[-1].offset()


def test_every_route_diverts(diverting, kafka, dead, topic):
    assert diverting.post(f"/producers/{topic}", tallies("alone")).json["deadLetters"][0]["index"] == 0
    assert diverting.post(f"/producers/{topic}?dryRun=true", tallies("tried")).json["deadLetters"]
    records = [{"value": {"data": {"count": count}}} for count in (1, "streamed", 3)]
    stream = diverting.post(f"/v3/clusters/c/topics/{topic}/records", "".join(map(json.dumps, records)))
    reports = list(map(json.loads, stream.text.splitlines()))
    assert [(report["error_code"], "dead_letter" in report) for report in reports] == [
        (200, False),
        (200, True),
        (200, False),
    ]
    body = {"value_schema_id": reports[0]["value"]["schema_id"], "records": [{"value": {"count": "v2"}}]}
    v2 = diverting.post(f"/topics/{topic}", body, {"Content-Type": "application/vnd.kafka.avro.v2+json"})
    assert v2.json["dead_letters"][0]["topic"] == dead
    sent = [json.loads(value)["count"] for _, value, _ in letters_from(kafka, dead, topic)]
    assert (sent, len(kafka.read(topic))) == (["alone", "streamed", "v2"], 2)


def test_what_is_wrong_with_the_whole_request_is_still_refused(diverting, kafka, dead, topic):
    assert diverting.post(f"/producers/{topic}", tallies(1, valueSchemaVersion=9)).status == 400
    assert letters_from(kafka, dead, topic) == []


def test_a_dead_letter_that_cannot_be_written_fails_the_request(diverting, kafka, registry):
    topic = kafka.create_topic("undeliverable")
    registry.register(f"{topic}-value", tally_schema())
    for counts in ((1, "two"), ("one",)):
        reply = diverting.post(f"/producers/{topic}", tallies(*counts))
        assert (reply.status, '"absent"' in reply.json["description"]) == (404, True)
    assert kafka.read(topic) == []
