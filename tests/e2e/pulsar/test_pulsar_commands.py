import signal

import pytest

from tests.cli.commands import parse_line, run, start, tail
from tests.e2e.pulsar.calls import NOTE, produce, say, tally
from tests.services.process import HOST, free_port
from tests.services.pulsar_topics import exists, flags, read, upload, versions


def test_tail_decodes_each_message_by_its_own_version(pulsar, front):
    topic = pulsar.create_topic(partitions=3)
    upload(pulsar, topic, "AVRO", tally())
    first = {"key": "123", "value": {"count": 1}, "partition": 0, "timestamp": 5, "correlationId": "c"}
    [position] = produce(front, topic, first).json["offsets"]
    upload(pulsar, topic, "AVRO", tally(NOTE))
    produce(front, topic, {"value": {"count": 2}, "partition": 2}, {"value": None, "partition": 2}).checked()
    lines = tail(topic, *flags(pulsar))
    assert [line["value"] for line in lines] == [{"count": 1}, {"count": 2, "note": "none"}, None]
    expected = position | {"key": "123", "timestamp": 5, "headers": {"X-Correlation-Id": "c"}}
    assert expected.items() <= lines[0].items()
    assert [line["valueSchema"]["version"] for line in lines[:2]] == [0, 1]
    assert tail(f"{topic}-partition-2", "-n", 1, *flags(pulsar)) == lines[1:2]


def test_tail_takes_no_schemaless_value_for_a_framed_one(pulsar, front, topic):
    produce(front, topic, {"value": "AAAAAAcC"}, {"value": "eyJhIjoxfQ=="}, valueFormat="binary").checked()
    assert [line["value"] for line in tail(topic, *flags(pulsar))] == ["AAAAAAcC", {"a": 1}]


def test_tail_follows_until_interrupted(pulsar, front, topic):
    say(front, topic, "old").checked()
    with start("tail", topic, "--follow", *flags(pulsar)) as following:
        try:
            assert parse_line(following.stdout.readline())["value"] == "old"
            say(front, topic, "new").checked()
            assert parse_line(following.stdout.readline())["value"] == "new"
        finally:
            following.send_signal(signal.SIGINT)
        assert (following.wait(30), following.stderr.read()) == (130, "")


@pytest.mark.parametrize(("options", "says"), [((), "there is no topic"), (("--offset", 1), "no offsets")])
def test_what_tail_refuses(pulsar, options, says):
    done = run("tail", "absent", *options, *flags(pulsar))
    assert (done.returncode, says in done.stderr, exists(pulsar, "absent")) == (1, True, False)


def test_check_tries_each_topic_and_changes_nothing(pulsar, topic):
    upload(pulsar, topic, "JSON", tally())
    done = run("check", topic, "absent", *flags(pulsar))
    verdicts = {
        line[6:].partition(": ")[0]: line.split()[0] for line in done.stdout.splitlines() if ": " in line
    }
    assert verdicts["broker"] == verdicts[f"topic {topic}"] == verdicts[f"topic {topic} value"] == "ok"
    assert (verdicts["topic absent"], done.returncode) == ("FAIL", 1)
    assert (exists(pulsar, "absent"), exists(pulsar, "sidecar-check")) == (False, False)
    assert (versions(pulsar, topic), read(pulsar, topic)) == ([(0, "JSON")], [])


def test_check_tries_the_service_url_as_well_as_the_admin_api(pulsar):
    url = f"pulsar://{HOST}:{free_port()}"
    done = run("check", "--pulsar", url, "--pulsar-admin", pulsar.admin_url)
    assert (done.returncode, f"could not connect to the Pulsar broker at {url}" in done.stdout) == (1, True)
