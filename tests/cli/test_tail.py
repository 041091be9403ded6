import base64
import signal
from select import select

from confluent_kafka import Producer

from tests.cli.commands import as_user, config_file, parse_line, record_schema, run, start, tail
from tests.services.process import HOST, free_port


def produce(kafka, topic, *records):
    producer = Producer({"bootstrap.servers": kafka.servers})
    producer.list_topics(topic, timeout=30)
    for record in records:
        producer.produce(topic, **record)
    assert producer.flush(30) == 0


def test_a_line_holds_the_whole_record_with_exact_numbers(kafka, registry, sidecar):
    topic = kafka.create_topic()
    money = {"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 9}
    moment = {"type": "long", "logicalType": "timestamp-millis"}
    schema = record_schema(
        "Exact", big=money, small=money, odd={"type": "array", "items": "double"}, at=moment, raw="bytes"
    )
    id = registry.register(f"{topic}-value", schema)
    value = (
        '{"big":12345678901234567890123.123456789,"small":0.000000010,'
        '"odd":["NaN","Infinity","-Infinity",0.1],"at":"2026-01-02T03:04:05.678000Z","raw":"AP8="}'
    )
    record = f'{{"key":"123","value":{value},"timestamp":1767225600000,"correlationId":"c1"}}'
    body = f'{{"bytesEncoding":"base64","records":[{record},{{"key":"gone","value":null}}]}}'
    sidecar.post(f"/producers/{topic}", body).checked()

    done = run("tail", topic, "--kafka", kafka.servers, "--registry", registry.url)

    first, second = done.stdout.splitlines()
    assert f'"value":{value}' in first
    assert parse_line(first) == {
        "topic": topic,
        "partition": 0,
        "offset": 0,
        "timestamp": 1767225600000,
        "key": "123",
        "value": parse_line(value),
        "headers": {"X-Correlation-Id": "c1"},
        "keySchema": {"format": "STRING"},
        "valueSchema": {"framing": "confluent", "format": "AVRO", "id": id},
    }
    assert parse_line(second)["value"] is None
    assert (done.returncode, done.stderr) == (0, "")


def test_unreadable_records_get_a_line_and_the_rest_follow(kafka, registry):
    topic = kafka.create_topic()
    unknown = b"\x00\x7f\xff\xff\xf0\x02"
    headers = [("twice", b"a"), ("twice", b"b"), ("none", None), ("raw", b"\xff")]
    produce(kafka, topic, {"key": b"k", "value": unknown}, {"value": b'{"n":1.10}', "headers": headers})

    done = run("tail", topic, "--kafka", kafka.servers, "--registry", registry.url)

    bad, good = map(parse_line, done.stdout.splitlines())
    assert "no schema with id 2147483632" in bad["valueError"]
    assert (bad["key"], base64.b64decode(bad["valueBase64"])) == ("k", unknown)
    assert "value" not in bad
    assert str(good["value"]["n"]) == "1.10"
    assert good["headers"] == {"twice": ["a", "b"], "none": None, "raw": {"base64": "/w=="}}
    assert done.returncode == 0 and "Unreadable records: 1" in done.stderr

    registry_down = tail(topic, "--kafka", kafka.servers, "--registry", f"http://{HOST}:{free_port()}")
    assert "did not answer" in registry_down[0]["valueError"] and registry_down[1] == good


def test_partitions_offsets_and_counts(kafka):
    topic = kafka.create_topic(partitions=3)
    produce(kafka, topic, *({"value": f"{p}/{n}", "partition": p} for p in (0, 2) for n in range(3)))

    def values(*options):
        return [line["value"] for line in tail(topic, "--kafka", kafka.servers, *options)]

    assert sorted(values()) == ["0/0", "0/1", "0/2", "2/0", "2/1", "2/2"]
    assert values("--partition", 2, "--offset", 1, "--count", 1) == ["2/1"]
    assert values("--offset", 99) == []
    assert "partitions 0 to 2, not 3" in run("tail", topic, "--kafka", kafka.servers, "-p", 3).stderr


def test_only_committed_records_are_printed_and_no_group_is_left(kafka):
    topic = kafka.create_topic()
    producer = Producer({"bootstrap.servers": kafka.servers, "transactional.id": topic})
    producer.init_transactions(30)
    producer.list_topics(topic, timeout=30)
    endings = {"aborted": producer.abort_transaction, "kept": producer.commit_transaction, "open": None}
    for value, end in endings.items():
        producer.begin_transaction()
        producer.produce(topic, value)
        producer.flush(30)
        if end:
            end(30)

    assert [line["value"] for line in tail(topic, "--kafka", kafka.servers)] == ["kept"]
    producer.abort_transaction(30)
    admin = kafka.admin()
    groups = [group.group_id for group in admin.list_consumer_groups().result().valid]
    # Other tests' spools have groups on this broker.
    assert not [group for group in groups if "sidecar" in group and "-spool-" not in group]


def test_from_end_follows_until_ctrl_c(kafka):
    topic = kafka.create_topic()
    produce(kafka, topic, {"value": "old"})
    producer = Producer({"bootstrap.servers": kafka.servers})
    with start("tail", topic, "--kafka", kafka.servers, "--from-end") as following:
        try:
            for _ in range(300):  # nothing shows when it has found the end
                producer.produce(topic, "new")
                if select([following.stdout], [], [], 0.1)[0]:
                    break
        finally:
            following.send_signal(signal.SIGINT)
        printed, complaints = following.communicate(timeout=30)
    assert {parse_line(line)["value"] for line in printed.splitlines()} == {"new"}
    assert (following.returncode, complaints) == (130, "")


def test_a_closed_pipe_ends_it_quietly(kafka):
    topic = kafka.create_topic()
    produce(kafka, topic, *[{"value": "x" * 1000}] * 1000)
    with start("tail", topic, "--kafka", kafka.servers, "--follow") as following:
        following.stdout.readline()
        following.stdout.close()
        assert (following.wait(30), following.stderr.read()) == (0, "")


def test_reading_needs_a_right_to_the_topic_but_to_no_group(kafka, tmp_path):
    readable, writable = kafka.create_topic(), kafka.create_topic()
    kafka.allow("carol", readable, "READ")
    kafka.allow("carol", writable, "WRITE")
    produce(kafka, readable, {"value": "seen"})
    config = config_file(tmp_path, {"kafka": as_user(kafka, "carol")})

    assert [line["value"] for line in tail(readable, "--config", config)] == ["seen"]
    denied = run("tail", writable, "--config", config)
    assert denied.returncode == 1 and "ACL to read" in denied.stderr


def test_an_unknown_topic_and_an_unreachable_broker_are_named(kafka):
    unknown = run("tail", "no-such-topic", "--kafka", kafka.servers)
    assert (unknown.returncode, unknown.stdout) == (1, "")
    assert unknown.stderr.startswith('Error: there is no topic "no-such-topic"')

    nowhere = f"{HOST}:{free_port()}"
    unreachable = run("tail", "orders", "--kafka", nowhere)
    assert unreachable.returncode == 1
    assert unreachable.stderr.startswith(f"Error: the Kafka broker at {nowhere} did not answer")
