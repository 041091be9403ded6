"""Each record of each parsed request is counted once."""

import pytest

from sidecar.backends.kafka.backend import KafkaNames
from sidecar.core import Caller, Failure, Messages, Outcome, Receipt, Stage
from sidecar.errors import Cause
from sidecar.pipeline import observers
from tests.e2e.streams import OpenStream, as_lines, codes, records_path, reports, text_record
from tests.e2e.tallies import post_together, tallies, tally_schema, texts
from tests.pipeline.fakes import Broker, pipeline_over
from tests.services.process import free_port, wait_until
from tests.services.sidecar import Sidecar
from tests.signals.readings import counted, logged
from tests.state.keyed import post

V2 = {"Content-Type": "application/vnd.kafka.json.v2+json"}


@pytest.fixture
def topic(kafka, registry):
    topic = kafka.create_topic()
    registry.register(f"{topic}-value", tally_schema())
    return topic


def test_a_request_is_counted_whole_by_what_became_of_it(sidecar, topic):
    path, key = f"/producers/{topic}", {"Idempotency-Key": topic}
    assert sidecar.post(path, tallies(1, "bad", 3)).status == 400
    assert sidecar.post(f"{path}?dryRun=true", tallies(1, 2)).status == 200
    assert sidecar.post(f"{path}?dryRun=true", tallies("bad")).status == 400
    assert [sidecar.post(path, tallies(1, 2, 3, 4), key).status for _ in range(3)] == [200] * 3
    assert sidecar.post(path, tallies(9), key).status == 422
    assert sidecar.post(f"/events/{topic}", {"count": 1}).status == 200
    assert sidecar.post(path, "{not json").status == 400
    assert sidecar.request("GET", path).status == 200  # which tries an example
    assert counted(sidecar, topic) == {
        "refused/bad_record": 3,
        "dry_run": 2,
        "dry_run/bad_record": 1,
        "written": 5,
        "replayed": 8,
        "refused/idempotency_key_reused": 1,
    }


def test_single_records_that_travel_together(sidecar, kafka, topic):
    requests = [
        (
            f"/producers/{topic}",
            tallies(n if n % 3 else "bad"),
            {"Idempotency-Key": f"{topic}{n}"} if n % 2 else {},
        )
        for n in range(300)
    ]
    post_together(sidecar, requests)
    assert counted(sidecar, topic) == {"written": 200, "refused/bad_record": 100}
    assert len(kafka.read(topic)) == 200


def test_records_that_stand_alone(sidecar, topic):
    good, bad, malformed = (
        {"value": {"data": {"count": 1}}},
        {"value": {"data": {"count": "x"}}},
        {"value": {}},
    )
    path = records_path(topic)
    assert len(reports(sidecar.post(path, as_lines([good, bad, malformed, good])).body)) == 4
    entries = [record | {"id": str(at)} for at, record in enumerate([good, bad, malformed])]
    assert sidecar.post(f"{path}:batch", {"entries": entries}).status == 207
    assert [sidecar.post(path, record).status < 300 for record in (good, bad, malformed)] == [1, 0, 0]
    assert sidecar.post(f"{path}?atomic=true", as_lines([good, good])).status == 400
    assert counted(sidecar, topic) == {"written": 4, "refused/bad_record": 3, "refused/bad_request": 5}


def test_records_that_a_stream_has_read_when_it_is_ended(start_sidecar, kafka):
    config = {
        "auth": {"none": True, "rate_limit": {"records_per_second": 0.001}},
        "limits": {"max_records": 2},
    }
    sidecar, topic = start_sidecar("--kafka", kafka.servers, config=config), kafka.create_topic()
    with OpenStream(sidecar, topic) as stream:
        stream.send(*[text_record("a")] * 7)  # the second pair waits, and the rest behind it
        assert codes([stream.report(), stream.report()]) == [200] * 2
    wait_until(lambda: sum(counted(sidecar, topic).values()) >= 7, "the end of the stream", seconds=20)
    counts = counted(sidecar, topic)
    assert (counts["written"], sum(counts.values())) == (2, 7) and logged(sidecar, topic=topic)


def test_async_records_are_counted_once_they_are_written(sidecar, kafka):
    topic = kafka.create_topic()
    assert sidecar.post(f"/topics/{topic}?async=true", {"records": [{"value": 1}] * 3}, V2).status < 300
    assert wait_until(lambda: counted(sidecar, topic), "the delivery") == {"written": 3}


def test_dead_letters_and_a_stream_that_waits_for_its_rate(start_sidecar, kafka, registry, topic):
    dead, plain = kafka.create_topic(), kafka.create_topic()
    config = {
        "topics": {topic: {"dead_letter": dead}},
        "auth": {"none": True, "rate_limit": {"records_per_second": 100}},
    }
    sidecar = start_sidecar("--kafka", kafka.servers, "--registry", registry.url, config=config)
    for body in (tallies(1, "bad", 3), tallies("bad")):
        assert sidecar.post(f"/producers/{topic}", body).status == 200
    assert (counted(sidecar, topic), counted(sidecar, dead)) == ({"written": 2, "dead_lettered": 2}, {})
    assert sidecar.post(f"/producers/{plain}", texts(*"a" * 200)).status == 200
    assert (
        codes(reports(sidecar.post(records_path(plain), as_lines([text_record("a")] * 2)).body)) == [200] * 2
    )
    assert counted(sidecar, plain) == {"written": 202}


def test_an_outage_counts_every_record():
    with Sidecar("--kafka", f"127.0.0.1:{free_port()}") as sidecar:
        requests = [("/producers/orders", texts(*"a" * size)) for size in [1] * 36 + [2, 2]]
        requests.append((records_path("orders"), text_record("a")))
        assert {status for status, _ in post_together(sidecar, requests)} == {503}
        assert counted(sidecar, "orders") == {"failed/unavailable": 41}


async def test_a_retry_counts_what_was_written_before_as_replayed(tmp_path):
    class FailsOnce(Broker):
        async def send(self, messages, queued=None):
            receipt = await super().send(messages)
            if len(self.sendings) == 1:
                receipt.failures[2] = Failure(Cause.UNAVAILABLE, "down")
            return receipt

    observers.records.clear()
    pipeline = pipeline_over(FailsOnce(), state=str(tmp_path))
    assert [(await post(pipeline, "k", "a", "b", "c")).status for _ in range(2)] == [500, 200]
    await pipeline.state.close()
    assert {labels[1]: count for labels, count in observers.records.items()} == {
        "written": 3,
        "failed": 1,
        "replayed": 2,
    }


def test_names_that_are_no_topics_leave_the_labels_to_those_that_are():
    observers.records.clear()
    watching = observers.Observers(KafkaNames())
    for n in range(5000):
        watching.count_unwritten(f"typo-{n}", Cause.UNKNOWN_TOPIC, 1)
        watching.count_unwritten(f"secret-{n}", Cause.FORBIDDEN, 1)
    assert {topic for topic, _, _ in observers.records} == {"(other)"}
    for n in range(5000):
        watching.count_unwritten(f"typo-{n}", Cause.UNAVAILABLE, 1)
    for n in range(5000):
        written = Outcome(Messages(f"real-{n}", [None], [None]), {}, Receipt([0], [0], {}), Stage.WRITTEN)
        watching.count_outcome(written, Caller())
    labels = {topic for topic, _, _ in observers.records}
    assert len(labels) == 1101 and labels >= {f"real-{n}" for n in range(1000)}
    assert sum(observers.records.values()) == 20_000
