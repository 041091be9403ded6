import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.pulsar.calls import NOTE, create_namespace, produce, refusal, say, tally
from tests.services.process import wait_until
from tests.services.proxy import RegistryProxy
from tests.services.pulsar_topics import connect, exists, flags, id_of, read, subscribe, upload


def texts(pulsar, topic):
    return [message.data().decode() for message in read(pulsar, topic)]


def producers(pulsar, topic):
    return pulsar.request("GET", f"/admin/v2/persistent/public/default/{topic}/stats").json["publishers"]


def test_every_spelling_shares_settings_and_a_producer(pulsar, start_sidecar):
    topic = pulsar.create_topic(partitions=1)
    sidecar = start_sidecar(
        *flags(pulsar), config={"topics": {f"public/default/{topic}": {"value_format": "string"}}}
    )
    full = f"persistent://public/default/{topic}"
    spellings = [topic, f"public/default/{topic}", full, f"{topic}-partition-0", f"{full}-partition-0"]
    for spelling in spellings:
        produce(sidecar, spelling, {"value": spelling}).checked()
    assert texts(pulsar, topic) == spellings
    assert len(producers(pulsar, f"{topic}-partition-0")) == 1
    assert f'topic="{full}"}} 5.0' in sidecar.request("GET", "/metrics").text


def test_a_name_that_needs_escaping(pulsar, front):
    pulsar.create_topic("caf%C3%A9%20a%2Bb%3F")
    say(front, "café a+b?", "x").checked()
    assert texts(pulsar, "café a+b?") == ["x"]


@pytest.mark.parametrize(
    "name", ["a/b", "a/b/c/d", "kafka://a/b/c", "public/../x", "..", "a\0b", "no/such/topic"]
)
def test_a_name_that_is_no_topic(front, name):
    assert "there is no topic" in refusal(say(front, name, "x"), 404)


def test_a_single_partition(pulsar, front, topic):
    partitioned = pulsar.create_topic(partitions=3)
    reply = say(front, f"{partitioned}-partition-2", *({"key": key, "value": key} for key in "abc"))
    assert [position["partition"] for position in reply.json["offsets"]] == [2, 2, 2]
    assert texts(pulsar, f"{partitioned}-partition-2") == ["a", "b", "c"]
    contradiction = say(front, f"{partitioned}-partition-2", {"value": "x", "partition": 1})
    assert "ends in -partition-2" in refusal(contradiction)
    assert "partitions 0 to 2" in refusal(say(front, f"{partitioned}-partition-3", "x"), 404)
    assert "not partitioned" in refusal(say(front, f"{topic}-partition-0", "x"), 404)


def test_keyless_records_stay_together_and_requests_take_turns(pulsar, front):
    topic = pulsar.create_topic(partitions=3)
    replies = [say(front, topic, *"abcde").json["offsets"] for _ in range(3)]
    assert [{position["partition"] for position in reply} for reply in replies] == [{0}, {1}, {2}]


def test_partitions_can_grow(pulsar, front):
    topic = pulsar.create_topic(partitions=2)
    keyed = {"key": "c", "value": "x"}  # its Java hash is 99

    def grow(partitions):
        pulsar.request(
            "POST", f"/admin/v2/persistent/public/default/{topic}/partitions", partitions
        ).checked()

    assert say(front, topic, keyed).json["offsets"][0]["partition"] == 1
    grow(3)
    say(front, topic, {"value": "x", "partition": 2}).checked()
    grow(4)
    wait_until(
        lambda: say(front, topic, keyed).json["offsets"][0]["partition"] == 3, "the new count", seconds=9
    )


def test_a_non_persistent_topic_says_that_nothing_was_stored(pulsar, front):
    topic = pulsar.create_topic(persistent=False)
    with connect(pulsar) as client:
        consumer = client.subscribe(topic, "listening")
        assert say(front, topic, "passing").checked().json["stored"] is False
        assert consumer.receive(30_000).data() == b"passing"


def test_what_pulsar_cannot_carry_is_refused(pulsar, front, topic):
    def with_headers(*headers):
        record = {"value": {"type": "STRING", "data": "x"}, "headers": headers}
        return front.post(f"/v3/clusters/pulsar/topics/{topic}/records", record).json["message"]

    assert "records[0].key" in refusal(say(front, topic, {"key": "/w==", "value": "x"}, keyFormat="binary"))
    assert "atomic" in refusal(say(front, topic, "x", query="?atomic=true"))
    assert "has no value" in with_headers({"name": "h"})
    assert "is not UTF-8" in with_headers({"name": "h", "value": "/w=="})
    assert "is repeated" in with_headers({"name": "h", "value": "eA=="}, {"name": "h", "value": "eQ=="})
    assert read(pulsar, topic) == []


def test_confluents_routes(pulsar, front, topic):
    kind = {"Content-Type": "application/vnd.kafka.json.v2+json"}
    [position] = front.post(f"/topics/{topic}", {"records": [{"value": 1}]}, kind).checked().json["offsets"]
    assert position["message_id"] == id_of(read(pulsar, topic)[0])
    stream = "".join(json.dumps({"value": {"type": "JSON", "data": n}}) for n in range(2, 6))
    reports = front.post(f"/v3/clusters/pulsar/topics/{topic}/records", stream).text.splitlines()
    assert [json.loads(report)["error_code"] for report in reports] == [200] * 4
    assert texts(pulsar, topic) == list("12345")
    assert topic in front.request("GET", "/topics").json
    assert len(front.request("GET", f"/topics/{topic}/partitions").json) == 1


def test_a_topics_own_size_limit(pulsar, front, topic):
    path = f"/admin/v2/persistent/public/default/{topic}/maxMessageSize"
    pulsar.request("POST", path, 2000).checked()
    wait_until(lambda: pulsar.request("GET", path).text == "2000", "the policy")
    assert "the limit is 2000" in refusal(say(front, topic, "x", "y" * 2000), 413)
    say(front, topic, *["z" * 1600] * 3, *["z" * 100] * 50).checked()
    assert len(read(pulsar, topic)) == 53


def test_a_record_over_the_brokers_unknown_limit_is_reported_unwritten(pulsar, start_sidecar, topic):
    sidecar = start_sidecar(*flags(pulsar), config={"pulsar": {"max_message_bytes": 10_000_000}})
    reply = say(sidecar, topic, "small", "x" * 6_000_000)
    assert (reply.status, reply.json["offsets"][1]["outcome"]) == (500, "not_written")
    assert texts(pulsar, topic) == ["small"]


def test_a_terminated_topic(pulsar, front, topic):
    pulsar.request("POST", f"/admin/v2/persistent/public/default/{topic}/terminate", {}).checked()
    assert "TopicTerminated" in refusal(say(front, topic, "x"), 403)


def test_a_topic_deleted_under_its_producer_stays_deleted(pulsar, front, topic):
    say(front, topic, "x").checked()
    pulsar.request("DELETE", f"/admin/v2/persistent/public/default/{topic}?force=true").checked()
    time.sleep(0.5)  # past the client's first attempts to reconnect
    assert say(front, topic, "x").status == 404
    assert not exists(pulsar, topic)


def test_tombstones_where_the_namespace_enforces_schemas(pulsar, front):
    topic = pulsar.create_topic(f"{create_namespace(pulsar, schema_validation_enforced=True)}/tallies")
    upload(pulsar, topic, "AVRO", tally())
    produce(front, topic, {"key": "gone", "value": None}).checked()
    assert [message.has_null_value() for message in read(pulsar, topic)] == [True]


def test_open_producers_are_bounded_and_closed_when_idle(pulsar, start_sidecar):
    limits = {"max_producers": 2, "producer_idle_timeout": 3}
    sidecar = start_sidecar(*flags(pulsar), config={"pulsar": limits})
    topics = [subscribe(pulsar, pulsar.create_topic()) for _ in range(4)]

    def open_producers():
        return sum(len(producers(pulsar, topic)) for topic in topics)

    with ThreadPoolExecutor(4) as callers:
        statuses = list(callers.map(lambda topic: say(sidecar, topic, "x").status, topics * 10))
    assert set(statuses) <= {200, 429}
    for topic in topics:
        say(sidecar, topic, "x").checked()
    wait_until(lambda: open_producers() == 2, "the others to close", seconds=2)
    assert sum(len(read(pulsar, topic)) for topic in topics) == statuses.count(200) + 4
    wait_until(lambda: open_producers() == 0, "idle producers to close")


def test_open_producers_carry_on_without_the_admin_api(pulsar, start_sidecar, topic):
    upload(pulsar, topic, "AVRO", tally())
    unseen, record = pulsar.create_topic(), {"value": {"count": 1}}
    with RegistryProxy(pulsar.admin_url) as admin:
        sidecar = start_sidecar("--pulsar", pulsar.url, "--pulsar-admin", admin.url)
        produce(sidecar, topic, record).checked()
    assert [produce(sidecar, name, record).status for name in (topic, unseen)] == [200, 503]
    assert sidecar.terminate() == 0
    assert '"level":"error"' not in sidecar.log()
    assert len(read(pulsar, topic)) == 2


def test_records_that_are_not_waited_for_keep_their_order_across_schemas(pulsar, registering, topic):
    kind = {"Content-Type": "application/vnd.kafka.avro.v2+json"}
    for n in range(20):
        body = {"value_schema": json.dumps(tally(*[NOTE][: n % 2])), "records": [{"value": {"count": n}}]}
        assert registering.post(f"/topics/{topic}?async=true", body, kind).status == 204
    produce(registering, topic, {"value": {"count": 20}}, valueSchemaVersion=0).checked()
    assert [message.data()[0] // 2 for message in read(pulsar, topic)] == list(range(21))


def test_a_silent_broker_leaves_the_outcome_unknown_and_sigterm_clean(pulsar, start_sidecar, topic):
    sidecar = start_sidecar(*flags(pulsar), config={"pulsar": {"delivery_timeout": 1, "timeout": 1}})
    say(sidecar, topic, "x").checked()
    os.kill(pulsar.pid, signal.SIGSTOP)
    try:
        unknown, unsent = say(sidecar, topic, "y"), say(sidecar, topic, "z")
        assert sidecar.terminate(15) == 0
    finally:
        os.kill(pulsar.pid, signal.SIGCONT)
    assert (unknown.status, unknown.json["offsets"][0]["outcome"]) == (504, "unknown")
    assert (unsent.status, unsent.json["offsets"][0]["outcome"]) == (503, "not_written")
    assert "z" not in texts(pulsar, topic)
    assert all(json.loads(line)["level"] for line in sidecar.log().splitlines())
