"""What the Kafka backend holds does not grow with topics, mistakes or outages."""

import asyncio
import os
import resource
from contextlib import contextmanager

import pytest
from confluent_kafka.admin import NewTopic

from sidecar import metrics
from sidecar.backends.kafka.broker import KafkaBroker
from sidecar.backends.kafka.routing import Router
from sidecar.config import KafkaSettings
from sidecar.core import Messages
from sidecar.errors import Cause, Refused, Unavailable


@pytest.fixture
async def start(kafka):
    brokers = []

    async def start(**settings):
        brokers.append(KafkaBroker(KafkaSettings(servers=(kafka.servers,), **settings)))
        await brokers[-1].start()
        return brokers[-1]

    yield start
    for broker in brokers:
        await broker.close()


def one(topic, **options):
    return Messages(topic, [b"k"], [b"v"], **options)


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.05)


async def test_topics_of_every_size_limit_share_a_few_producers(start, kafka):
    admin, prefix = kafka.admin(), kafka.create_topic()
    topics = [
        NewTopic(f"{prefix}-{n}", 1, 1, config={"max.message.bytes": str(1000 << n)}) for n in range(12)
    ]
    for created in admin.create_topics(topics).values():
        created.result()
    kafka.create_topic()  # which waits, and the broker learns of topics in order
    broker = await start()
    for topic in [*reversed(topics), *topics]:
        receipt = await broker.send(Messages(topic.topic, [None] * 50, [b"x" * 500] * 50, size=25_000))
        assert not receipt.failures
    await until(lambda: len(broker._producers.open) <= 4)


async def test_mistyped_topics_are_forgotten(start, kafka):
    broker, topic = await start(), kafka.create_topic()
    asked = broker.metadata._admin
    for n in range(200):
        with pytest.raises(Refused) as refused:
            await broker.send(one(f"mistyped-{n}"))
        assert refused.value.cause is Cause.UNKNOWN_TOPIC
    await until(lambda: broker.metadata._admin is not asked)
    assert not broker.metadata.known
    assert not (await broker.send(one(topic))).failures


@contextmanager
def no_descriptors_left():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    os.close(lowest_free := os.open(os.devnull, os.O_RDONLY))
    resource.setrlimit(resource.RLIMIT_NOFILE, (lowest_free, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


async def test_with_no_descriptors_left_a_new_producer_is_unavailable(start, kafka):
    broker, topic = await start(), kafka.create_topic()
    await broker.send(one(topic))
    with pytest.raises(Unavailable, match="could not open a Kafka producer"), no_descriptors_left():
        await broker.send_atomic([one(topic)])
    assert not (await broker.send_atomic([one(topic)]))[0].failures


async def test_deadlines_outlive_a_fault_in_housekeeping(start, kafka, monkeypatch):
    broker, topic = await start(delivery_timeout=3), kafka.create_topic()
    broker._producers._properties["linger.ms"] = 60_000  # which would have stopped the start
    for producer in broker._producers.open:
        producer.retire()
    faults = metrics.background_failures[()]
    with monkeypatch.context() as patched:
        patched.setattr(broker._producers, "tick", None)
        await until(lambda: metrics.background_failures[()] > faults)
    async with asyncio.timeout(30):
        receipt = await broker.send(one(topic), lambda: None)
    assert receipt.unwritten() == {0}
    assert kafka.read(topic) == []


async def test_a_quota_is_named_and_counted(start, kafka):
    topic = kafka.create_topic()
    kafka.set_quota(topic, 10_000)
    broker = await start(delivery_timeout=2, properties={"client.id": topic})
    large = Messages(topic, [None] * 10, [b"x" * 100_000] * 10, size=1_000_000)
    async with asyncio.timeout(60):
        while not (failures := (await broker.send(large)).failures):
            pass
    assert all("throttling" in failure.message for failure in failures.values())
    [line] = [each for each in metrics.render().splitlines() if each.startswith(b"sidecar_kafka_throttled")]
    assert float(line.split()[-1]) > 0


@pytest.mark.parametrize("partitioner", ["murmur2_random", "murmur2", "fnv1a", "consistent_random"])
async def test_partitions_are_foreseen_as_librdkafka_chooses_them(start, kafka, partitioner):
    broker, name = await start(properties={"partitioner": partitioner}), kafka.create_topic(partitions=7)
    keys = [None, b"", b"\0", b"a\0b", *(b"key-%d" % n for n in range(100))]
    messages = Messages(name, keys, [b"v"] * len(keys))
    chosen = (await broker.send(messages)).partitions
    foreseen = Router(partitioner, broker.metadata).partitions(messages, broker.metadata.known[name])
    assert foreseen[2:] == chosen[2:]
    assert all(ours in (None, theirs) for ours, theirs in zip(foreseen, chosen, strict=True))
