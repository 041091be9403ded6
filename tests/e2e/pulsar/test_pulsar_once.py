"""Each record is stored once, and reaches the consumer that has its key."""

import itertools
import threading
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pulsar as pulsar_client
import pytest

from tests.cli.commands import run
from tests.e2e.pulsar.calls import create_namespace, produce, refusal, say, tally
from tests.services.process import wait_until
from tests.services.pulsar_topics import connect, flags, id_of, read, subscribe, versions


def texts(pulsar, topic):
    return [message.data().decode() for message in read(pulsar, topic)]


def set_deduplication(pulsar, namespace, on):
    pulsar.request(
        "POST", f"/admin/v2/namespaces/{namespace}/deduplication", "true" if on else "false"
    ).checked()


@pytest.fixture
def namespace(pulsar):
    return create_namespace(pulsar, deduplicationEnabled=False)


@pytest.mark.parametrize("partitions", [0, 2])
def test_a_topic_is_refused_until_it_deduplicates(pulsar, registering, namespace, partitions):
    topic = pulsar.create_topic(f"{namespace}/orders", partitions)
    new_schema = {"valueFormat": "avro", "valueSchema": tally()}
    for reply in (
        say(registering, topic, "x"),
        say(registering, topic, "x", query="?dryRun=true"),
        produce(registering, topic, {"value": {"count": 1}}, **new_schema),
    ):
        assert f"pulsar-admin namespaces set-deduplication {namespace} --enable" in refusal(reply, 403)
    assert versions(pulsar, topic) == []
    set_deduplication(pulsar, namespace, True)
    wait_until(lambda: say(registering, topic, "y").status == 200, "the new policy")
    assert texts(pulsar, topic) == ["y"]


def test_a_partition_that_is_yet_to_be_made_is_judged_too(pulsar, front, namespace):
    def without_its_partition(name):
        topic = pulsar.create_topic(f"{name}/orders", partitions=1)
        pulsar.request("DELETE", f"/admin/v2/persistent/{topic}-partition-0").checked()
        return topic

    assert "deduplication off" in refusal(say(front, without_its_partition(namespace), "x"), 403)
    say(front, without_its_partition(create_namespace(pulsar)), "x").checked()


def test_deduplication_that_is_turned_off_is_noticed(pulsar, front):
    namespace = create_namespace(pulsar)
    topic = pulsar.create_topic(f"{namespace}/orders")
    say(front, topic, "x").checked()
    set_deduplication(pulsar, namespace, False)

    def refused_after_a_move():
        pulsar.request("PUT", f"/admin/v2/persistent/{topic}/unload")
        return say(front, topic, "x").status == 403

    wait_until(refused_after_a_move, "a refusal")


def test_check_says_so_and_allow_duplicates_lifts_it(pulsar, start_sidecar, namespace):
    topic = pulsar.create_topic(f"{namespace}/orders")
    done = run("check", topic, *flags(pulsar))
    assert (done.returncode, f"set-deduplication {namespace} --enable" in done.stdout) == (1, True)
    say(start_sidecar(*flags(pulsar), config={"pulsar": {"allow_duplicates": True}}), topic, "x").checked()
    assert texts(pulsar, topic) == ["x"]


def test_nothing_is_doubled_or_lost_through_unloads_and_a_restart(pulsar, start_sidecar, topic):
    subscribe(pulsar, topic)
    sidecar, stop, answers = start_sidecar(*flags(pulsar)), threading.Event(), []

    def call(caller):
        for request in itertools.count():
            values = [f"{caller}.{request}.{n}" for n in range(6)]
            records = [{"key": str(n // 2), "value": value} for n, value in enumerate(values)]
            answers.append((caller, values, reply := say(sidecar, topic, *records)))
            if stop.wait(0.005 if reply.status == 200 else 0.2):
                return

    def let_some_through():
        start = len(answers)
        wait_until(lambda: sum(reply.status == 200 for *_, reply in answers[start:]) > 20, "answers")

    with ThreadPoolExecutor(8) as callers:
        calls = [callers.submit(call, caller) for caller in range(8)]
        try:
            for _ in range(4):
                let_some_through()
                pulsar.request("PUT", f"/admin/v2/persistent/public/default/{topic}/unload").checked()
            let_some_through()
            pulsar.restart()
            let_some_through()
        finally:
            stop.set()
        for finished in calls:
            finished.result()

    messages = read(pulsar, topic)
    stored = {message.data().decode(): (n, id_of(message)) for n, message in enumerate(messages)}
    assert len(stored) == len(messages)
    places = defaultdict(list)
    for caller, values, reply in answers:
        for value, position in zip(values, reply.json["offsets"], strict=True):
            if "messageId" in position:
                assert position["messageId"] == stored[value][1] or position["messageId"].startswith("-1:-1:")
                places[caller].append(stored[value][0])
            elif position["outcome"] == "not_written":
                assert value not in stored
    assert all(own == sorted(own) for own in places.values())


def test_a_reopened_producer_and_another_process_lose_nothing_to_deduplication(pulsar, start_sidecar, topic):
    other = pulsar.create_topic()
    for process in "ab":
        sidecar = start_sidecar(*flags(pulsar), config={"pulsar": {"max_producers": 1}})
        for n in range(3):
            say(sidecar, topic, f"{process}{n}").checked()
            say(sidecar, other, "makes room").checked()
    assert texts(pulsar, topic) == ["a0", "a1", "a2", "b0", "b1", "b2"]
    assert len({message.producer_name() for message in read(pulsar, topic)}) == 2


def test_each_key_reaches_one_key_shared_consumer_in_order(pulsar, front, topic):
    def call(caller):
        for request in range(10):
            keys = [f"user{(caller + n // 2) % 20}" for n in range(6)]
            records = [{"key": key, "value": f"{caller} {6 * request + n}"} for n, key in enumerate(keys)]
            say(front, topic, *records).checked()

    received = defaultdict(list)
    with connect(pulsar) as client:
        shared = {"consumer_type": pulsar_client.ConsumerType.KeyShared}
        consumers = [client.subscribe(topic, "shared", consumer_name=f"c{n}", **shared) for n in range(3)]
        with ThreadPoolExecutor(10) as callers:
            list(callers.map(call, range(20)))

        def all_received():
            for consumer in consumers:
                with suppress(pulsar_client.Timeout):
                    while message := consumer.receive(20):
                        received[message.partition_key()].append((consumer, message.data().split()))
                        consumer.acknowledge(message)
            return sum(map(len, received.values())) == 1200

        wait_until(all_received, "every message")
    reached = [{id(consumer) for consumer, _ in own} for own in received.values()]
    assert all(len(own) == 1 for own in reached) and len(set.union(*reached)) > 1
    for own in received.values():
        last = defaultdict(lambda: -1)
        for _, (caller, n) in own:
            assert int(n) > last[caller]
            last[caller] = int(n)


@pytest.mark.parametrize(("mix_keys", "batches"), [(False, [2, 1, 1, 2, 1]), (True, [7])])
def test_a_batch_holds_one_key_unless_told(pulsar, start_sidecar, topic, mix_keys, batches):
    sidecar = start_sidecar(*flags(pulsar), config={"pulsar": {"mix_keys": mix_keys}})
    keys = ["a", "a", "b", "a", None, None, ""]
    reply = say(sidecar, topic, *({"key": key, "value": str(n)} for n, key in enumerate(keys))).checked()
    messages = read(pulsar, topic)
    assert [message.data().decode() for message in messages] == list("0123456")
    assert [position["messageId"] for position in reply.json["offsets"]] == list(map(id_of, messages))
    assert list(Counter(message.message_id().entry_id() for message in messages).values()) == batches


def test_a_quiet_topic_is_kept_alive_and_its_deletion_explained(pulsar, start_sidecar):
    sidecar = start_sidecar(*flags(pulsar), config={"pulsar": {"producer_idle_timeout": 0.1}})
    quiet, subscribed = pulsar.create_topic(), subscribe(pulsar, pulsar.create_topic())

    def producers(topic):
        return pulsar.request("GET", f"/admin/v2/persistent/public/default/{topic}/stats").json["publishers"]

    for topic in (quiet, subscribed):
        say(sidecar, topic, "x").checked()
    wait_until(lambda: not producers(subscribed), "the idle producer to close")
    assert len(producers(quiet)) == 1  # Pulsar takes no topic that has a producer for inactive
    pulsar.request("DELETE", f"/admin/v2/persistent/public/default/{quiet}?force=true").checked()
    wait_until(lambda: say(sidecar, quiet, "x").status == 404, "the deletion to show")
    assert "quiet topic that has no subscription" in refusal(say(sidecar, quiet, "x"), 404)
    assert "quiet topic" not in refusal(say(sidecar, "mistyped", "x"), 404)
