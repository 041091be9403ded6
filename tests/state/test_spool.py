"""The spool as a user meets it, on Kafka. Faults are in tests/faults/test_exactly_once.py."""

import json
import time
from base64 import b64decode

import pytest

from tests.cli.commands import run
from tests.e2e.streams import as_lines, codes, records_path, reports, text_record
from tests.e2e.tallies import metric, post_together, texts, values
from tests.services.process import HOST, free_port, wait_until

V2 = {"Content-Type": "application/vnd.kafka.json.v2+json"}


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def serve(start_sidecar, kafka, folder):
    """Spools every topic. With `down`, nothing listens where it looks for Kafka."""

    def serve(down=False, defaults=(), **config):
        servers = f"{HOST}:{free_port()}" if down else kafka.servers
        config["topic_defaults"] = {"spool": True, **dict(defaults)}
        return start_sidecar("--kafka", servers, "--state", folder, config=config)

    return serve


def spool(folder, *args):
    return run("spool", *args, "--state", folder)


def test_every_route_is_spooled_from_a_cold_start_with_the_broker_down(serve, kafka, folder):
    topic, other, dead = (kafka.create_topic() for _ in range(3))
    sidecar, began = serve(down=True, defaults={"dead_letter": dead}), time.time()
    both = {"batches": [{"topic": topic, **texts("atomic")}, {"topic": other, **texts("too")}]}
    keyed = f"/producers/{topic}", texts("keyed"), {"Idempotency-Key": "k"}
    replies = [
        sidecar.post(f"/producers/{topic}", texts("plain", 5)),
        sidecar.post("/producers?atomic=true", both),
        sidecar.post(f"/topics/{topic}?async=true", {"records": [{"value": "v2"}]}, V2),
        sidecar.post(records_path(topic), text_record("v3")),
        sidecar.post(*keyed),
    ]
    assert [reply.status for reply in replies] == [202] * 5
    assert (replies[0].json["spooled"], replies[0].json["deadLetters"][0]["index"]) == (True, 1)
    streamed = sidecar.post(records_path(topic), as_lines(map(text_record, ["s1", "s2"])))
    assert codes(reports(streamed.body)) == [202, 202]
    entries = {"entries": [{"id": "1", **text_record("entry")}]}
    assert sidecar.post(f"{records_path(topic)}:batch", entries).json["successes"][0]["spooled"]
    accepted = time.time()
    assert f"{topic}: 8 records waiting" in spool(folder).stdout
    assert "another sidecar is using" in spool(folder, "drain", "--kafka", kafka.servers).stderr
    assert not any(each.stat().st_mode & 0o077 for each in (folder, *folder.iterdir()))
    sidecar.kill()

    sidecar = serve(audit={"target": "log"})
    assert sidecar.post(*keyed).body == replies[-1].body
    assert sidecar.terminate() == 0
    assert values(kafka, topic) == ["plain", "atomic", '"v2"', "v3", "keyed", "s1", "s2", "entry"]
    assert (values(kafka, other), values(kafka, dead)) == (["too"], ["5"])
    stored = [each for name in (topic, other, dead) for each in kafka.read(name)]
    assert all(began - 1 < each.timestamp()[1] / 1000 <= accepted for each in stored)
    assert len({dict(each.headers())["spool.id"] for each in stored}) == 10
    audited = [json.loads(line) for line in sidecar.log().splitlines() if "auditStatus" in line]
    assert sorted((each["topic"], each["offset"]) for each in audited) == sorted(
        (each.topic(), each.offset()) for each in stored
    )


def test_while_the_broker_is_up_a_request_is_checked_as_ever(serve, kafka):
    topic, direct = kafka.create_topic(config={"max.message.bytes": 1000}), kafka.create_topic()
    sidecar = serve(topics={direct: {"spool": False}})
    bodies = [texts("a"), texts(5), texts("b", partition=9), texts("x" * 2000), texts("c")]
    replies = post_together(sidecar, [(f"/producers/{topic}", body) for body in bodies])
    assert [status for status, _ in replies] == [202, 400, 400, 413, 202]
    assert sidecar.post(f"/producers/{topic}", texts("d", "x" * 2000)).status == 413
    assert sidecar.post("/producers/absent", texts("a")).status == 404
    assert sidecar.post(f"/producers/{topic}?dryRun=true", texts("dry")).status == 200
    assert sidecar.post(f"/producers/{direct}", texts("a")).status == 200
    assert sidecar.terminate() == 0
    assert sorted(values(kafka, topic)) == ["a", "c"]


def test_a_missing_topic_holds_up_no_other_and_refused_records_are_set_aside(serve, kafka, folder):
    late, compacted = f"late-{kafka.create_topic()}", kafka.create_topic(config={"cleanup.policy": "compact"})
    sidecar = serve(down=True)
    records = [{"key": "k", "value": "a"}, {"value": "no key"}, {"key": "k", "value": "b"}]
    assert sidecar.post(f"/producers/{late}", texts("early")).status == 202
    assert sidecar.post(f"/producers/{compacted}", texts() | {"records": records}).status == 202
    sidecar.kill()
    sidecar = serve()
    wait_until(lambda: values(kafka, compacted) == ["a", "b"], "the good records")
    wait_until(lambda: "held up: there is no topic" in spool(folder).stdout, "the reason")
    assert sidecar.post(f"/producers/{late}", texts("refused, now that Kafka answers")).status == 404
    kafka.create_topic(late)
    wait_until(lambda: values(kafka, late) == ["early"], "the late topic")
    assert spool(folder, "export", "--topic", late, "--delete").stdout == ""
    exported = json.loads(spool(folder, "export", "--delete").stdout)
    assert (exported["topic"], b64decode(exported["value"])) == (compacted, b"no key")
    assert "the topic is compacted" in exported["reason"]
    assert spool(folder).stdout == "the spool is empty\n"


def test_a_full_spool_refuses_and_gives_its_space_back(serve, kafka, folder):
    topic, limit = kafka.create_topic(), {"max_bytes": 30 * 2**20}
    sidecar = serve(down=True, spool=limit)
    replies = [sidecar.post(f"/producers/{topic}", texts(f"{n:02}" + "x" * 900_000)) for n in range(36)]
    assert [reply.status for reply in replies] == [202] * 34 + [429] * 2
    assert "spool.max_bytes" in replies[-1].text
    wait_until(lambda: metric(sidecar, "sidecar_spool_records ") == 34, "the gauge")
    assert 34 * 900_000 < metric(sidecar, "sidecar_spool_bytes") <= limit["max_bytes"]
    sidecar.kill()
    sidecar = serve(spool=limit)
    wait_until(lambda: (folder / "state.sqlite").stat().st_size < 5 * 2**20, "space to be given back")
    assert sidecar.post(f"/producers/{topic}", texts("34" + "x" * 900_000)).status == 202
    assert sidecar.terminate() == 0
    assert [int(value[:2]) for value in values(kafka, topic)] == list(range(35))


def test_spooling_needs_a_state_folder(tmp_path):
    (config := tmp_path / "sidecar.yaml").write_text("topics: {orders: {spool: true}}")
    assert "--state DIR" in run("serve", "--kafka", f"{HOST}:{free_port()}", "--config", config).stderr
    assert "not a sidecar's state folder" in spool(tmp_path).stderr


def test_a_stream_slows_down_at_a_full_spool_and_loses_nothing(serve, kafka):
    topic, sent = kafka.create_topic(), [f"{n:04}" + "x" * 1000 for n in range(3000)]
    sidecar = serve(spool={"max_bytes": 600_000})
    streamed = sidecar.post(records_path(topic), as_lines(map(text_record, sent)))
    assert codes(reports(streamed.body)) == [202] * len(sent)
    assert sidecar.terminate() == 0
    assert values(kafka, topic) == sent


def test_events_are_spooled_once_with_their_key_and_keep_their_headers(serve, kafka):
    topic, sidecar = kafka.create_topic(), serve()
    headers = {"Content-Type": "application/x-ndjson", "Idempotency-Key": "k"}
    replies = [sidecar.post(f"/events/{topic}?format=json&key=a", b"1\n2\n", headers) for _ in range(2)]
    assert [(reply.status, reply.json["records"]) for reply in replies] == [(202, 2)] * 2
    assert sidecar.terminate() == 0
    stored = kafka.read(topic)
    assert [(each.key(), each.value()) for each in stored] == [(b"a", b"1"), (b"a", b"2")]
    assert [list(dict(each.headers())) for each in stored] == [["X-Correlation-Id", "spool.id"]] * 2
    assert len({value for each in stored for _, value in each.headers()}) == 4


@pytest.mark.parametrize("dead_letters", [False, True])
def test_keyed_records_that_arrive_together_are_each_spooled_once(serve, kafka, dead_letters):
    topic = kafka.create_topic()
    defaults = {"dead_letter": kafka.create_topic()} if dead_letters else {}
    sent = [str(n) if n % 7 else n for n in range(150)]  # a number is no string
    requests = [(f"/producers/{topic}", texts(value), {"Idempotency-Key": str(value)}) for value in sent]
    sidecar = serve(defaults=defaults)
    first = post_together(sidecar, requests)
    sidecar.kill()
    sidecar = serve(defaults=defaults)
    assert post_together(sidecar, requests) == first
    for value, (status, reply) in zip(sent, first, strict=True):
        good = isinstance(value, str)
        assert status == (202 if good or dead_letters else 400)
        assert len(reply.get("deadLetters", ())) == (dead_letters and not good)
    assert sidecar.terminate() == 0
    assert sorted(values(kafka, topic), key=int) == [value for value in sent if isinstance(value, str)]


def test_records_that_are_over_the_spools_size_only_together_are_not_too_large(serve, kafka):
    topic, sidecar = kafka.create_topic(), serve(down=True, spool={"max_bytes": 5000})
    requests = [(f"/producers/{topic}", texts("x" * 2000), {"Idempotency-Key": str(n)}) for n in range(50)]
    assert sorted(status for status, _ in post_together(sidecar, requests)) == [202] * 2 + [429] * 48
