"""What an answer means, whichever broker is behind the sidecar."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from threading import Event

import pytest

from tests.services.process import wait_until


def produce(sidecar, topic, records, query="", **envelope):
    return sidecar.post(f"/producers/{topic}{query}", {"records": records, **envelope})


def test_a_record_arrives_whole_at_the_position_in_the_reply(broker, front):
    topic, stamp = broker.create_topic(), int(time.time() * 1000) - 5000
    record = {"key": "clé", "value": "héllo", "headers": {"origin": "çà"}, "timestamp": stamp}
    reply = produce(front, topic, [{**record, "correlationId": "c1"}])
    assert reply.status == 200
    [written] = broker.read(topic)
    assert (written.key, written.value, written.timestamp) == ("clé", "héllo".encode(), stamp)
    assert written.headers == {"origin": "çà", "X-Correlation-Id": "c1"}
    assert reply.json["offsets"] == [written.position]


@pytest.mark.parametrize(
    ("format", "value", "payload"),
    [("binary", "AP8=", b"\x00\xff"), ("json", {"a": [1, None]}, b'{"a":[1,null]}'), ("string", "x", b"x")],
)
def test_schemaless_formats(broker, front, format, value, payload):
    topic = broker.create_topic()
    produce(front, topic, [{"value": value}], valueFormat=format).checked()
    assert [written.value for written in broker.read(topic)] == [payload]


def test_a_tombstone_is_not_an_empty_value(broker, front):
    topic = broker.create_topic()
    produce(front, topic, [{"key": "a", "value": None}, {"key": "b", "value": ""}]).checked()
    produce(front, topic, [{"key": "c", "value": None}]).checked()
    assert [written.value for written in broker.read(topic)] == [None, b"", None]


def test_concurrent_requests_keep_their_order_and_positions(broker, front):
    topic = broker.create_topic(3)

    def send(caller):
        # Every other request is large enough to take several batches.
        padding = "x" * 2000 * (caller % 2)
        records = [{"key": f"k{n % 7}", "value": f"{caller} {n} {padding}"} for n in range(300)]
        positions = produce(front, topic, records).checked().json["offsets"]
        return {record["value"].encode(): at for record, at in zip(records, positions, strict=True)}

    with ThreadPoolExecutor(8) as callers:
        promised = {value: at for reply in callers.map(send, range(16)) for value, at in reply.items()}
    written = broker.read(topic)
    assert len(written) == len(promised)
    assert {record.value: record.position for record in written} == promised
    assert len({(record.key, record.partition) for record in written}) == 7
    sequences = {}
    for record in written:
        caller, n, *_ = record.value.split()
        sequences.setdefault((caller, record.partition), []).append(int(n))
    assert all(sequence == sorted(sequence) for sequence in sequences.values())


def test_an_explicit_partition_beats_the_key(broker, front):
    topic = broker.create_topic(3)
    produce(front, topic, [{"key": "k", "value": str(n), "partition": n} for n in range(3)]).checked()
    assert sorted((r.partition, r.value) for r in broker.read(topic)) == [(0, b"0"), (1, b"1"), (2, b"2")]


@pytest.mark.parametrize(
    ("bad", "status", "says"),
    [
        ({"value": 5}, 400, "records[1].value"),
        ({"value": "x", "partition": 2}, 400, "records[1].partition"),
        ({"value": "x", "partition": -1}, 400, "records[1].partition"),
        ({"value": "x" * 6_000_000}, 413, "records[1]"),
        ({"value": "x", "headers": {"h": "x" * 6_000_000}}, 413, "records[1]"),
    ],
    ids=["value", "partition", "negative partition", "size", "header size"],
)
def test_one_bad_record_writes_nothing(broker, front, bad, status, says):
    topic = broker.create_topic(2)
    reply = produce(front, topic, [{"value": "good"}, bad])
    assert (reply.status, says in reply.text) == (status, True)
    produce(front, topic, [{"value": "after"}]).checked()
    assert [written.value for written in broker.read(topic)] == [b"after"]


def test_an_unknown_topic_is_not_created(broker, front):
    for reply in (
        produce(front, "mistyped", [{"value": "x"}]),
        produce(front, "mistyped", [{"value": "x"}], "?dryRun=true"),
        front.request("GET", "/producers/mistyped"),
    ):
        assert (reply.status, "mistyped" in reply.text) == (404, True)
    assert not broker.exists("mistyped")


def test_a_dry_run_and_a_retry_write_nothing(broker, front):
    topic, body = broker.create_topic(), {"records": [{"value": "once"}]}
    assert front.post(f"/producers/{topic}?dryRun=true", body).json["dryRun"] is True
    first, again = (front.post(f"/producers/{topic}", body, {"Idempotency-Key": topic}) for _ in range(2))
    assert (first.status, first.json) == (200, again.json)
    assert [written.value for written in broker.read(topic)] == [b"once"]


def test_several_topics_are_checked_before_any_is_written(broker, front):
    one, other = broker.create_topic(), broker.create_topic()

    def send(*topics):
        return front.post(
            "/producers", {"batches": [{"topic": t, "records": [{"value": t}]} for t in topics]}
        )

    assert send(one, "mistyped").status == 404
    assert send(one, other).status == 200
    assert [[w.value.decode() for w in broker.read(topic)] for topic in (one, other)] == [[one], [other]]


def test_every_acknowledged_record_survives_a_restart_under_load(own_broker, start_sidecar):
    topic = own_broker.create_topic(2)
    sidecar = start_sidecar(*own_broker.flags, config={own_broker.flags[0][2:]: {"delivery_timeout": 3}})
    replies, done = [], Event()

    def load(caller):
        for turn in count():
            values = [f"{caller} {turn} {n}" for n in range(20)]
            reply = produce(sidecar, topic, [{"key": v, "value": v} for v in values], valueFormat="string")
            replies.append((reply.status, values))
            if done.wait(0 if reply.status == 200 else 0.2):
                return

    def await_more(status, how_many):
        before = len(replies)
        wait_until(
            lambda: sum(got == status for got, _ in replies[before:]) >= how_many, f"{status}s", seconds=90
        )

    with ThreadPoolExecutor(4) as callers:
        loads = [callers.submit(load, caller) for caller in range(4)]
        try:
            await_more(200, 100)
            own_broker.service.kill()
            await_more(503, 4)
            own_broker.service.restart()
            await_more(200, 100)
        finally:
            done.set()
    assert [running.result() for running in loads] == [None] * 4
    written = {record.value.decode() for record in own_broker.read(topic)}
    assert {status for status, _ in replies} <= {200, 500, 503, 504}
    assert {value for status, values in replies if status == 200 for value in values} <= written
    assert not {value for status, values in replies if status == 503 for value in values} & written
    assert sidecar.terminate() == 0
