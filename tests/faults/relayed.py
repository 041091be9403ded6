"""Sending straight to a KafkaBroker that reaches Kafka through the relay."""

import asyncio
from contextlib import asynccontextmanager

from sidecar.backends.kafka.broker import KafkaBroker
from sidecar.config import KafkaSettings
from sidecar.core import Messages
from sidecar.errors import Unavailable
from tests.faults.topics import PARTITIONS

READS_SETTINGS = ["WRITE", "DESCRIBE_CONFIGS"]


@asynccontextmanager
async def connected(kafka, delivery_timeout=30, properties=()):
    settings = kafka.relayed_settings()
    settings["properties"].update(properties)
    broker = KafkaBroker(KafkaSettings(**settings, delivery_timeout=delivery_timeout))
    await broker.start()
    try:
        async with asyncio.timeout(90):
            yield broker
    finally:
        await broker.close()
        kafka.relay.restore()


def new_topic(kafka, operations=READS_SETTINGS, config=None):
    topic = kafka.create_topic(partitions=PARTITIONS, config=config)
    kafka.allow("alice", topic, operations)
    return topic


def messages(topic, *values, key=b"k", **options):
    return Messages(topic, [key] * len(values), list(values), size=sum(map(len, values)), **options)


def stored(kafka, topic):
    return {each.offset(): each.value() for each in kafka.read(topic) if each.value() != b"warm"}


def causes(receipt):
    return {failure.cause for failure in receipt.failures.values()}


async def send(broker, records, atomic=False, queued=None):
    return (await broker.send_atomic([records]))[0] if atomic else await broker.send(records, queued)


async def warm_up(broker, topic, atomic=False, queued=None, **options):
    """On a busy machine a cold producer can miss a short deadline."""
    while True:
        try:
            if not (await send(broker, messages(topic, b"warm", **options), atomic, queued)).failures:
                return
        except Unavailable:
            await asyncio.sleep(0.1)
