"""Faults that only the inside of librdkafka can inject."""

import asyncio
import ctypes

import pytest
from confluent_kafka import KafkaError, cimpl

from sidecar.backends.kafka.broker import KafkaBroker
from sidecar.config import KafkaSettings
from sidecar.core import Messages
from sidecar.dialects.statuses import combined_status
from sidecar.errors import ConfigError


def messages(topic, *values):
    return Messages(topic, [None] * len(values), list(values))


def raise_fatal_errors(broker):
    for producer in broker._producers.open:
        handle = ctypes.c_void_p.from_address(id(producer.client) + object.__basicsize__)
        ctypes.CDLL(cimpl.__file__).rd_kafka_test_fatal_error(
            handle, KafkaError.OUT_OF_ORDER_SEQUENCE_NUMBER, b"injected"
        )


@pytest.fixture
async def broker(kafka):
    broker = KafkaBroker(KafkaSettings(servers=(kafka.servers,), properties={"linger.ms": "300"}))
    await broker.start()
    yield broker
    await broker.close()


async def test_a_fatal_error_needs_no_restart(broker, kafka):
    topic = kafka.create_topic()
    assert combined_status([await broker.send(messages(topic, b"before"))]) == 200
    assert combined_status([(await broker.send_atomic([messages(topic, b"atomic")]))[0]]) == 200
    queued = asyncio.Event()
    caught = asyncio.create_task(broker.send(messages(topic, b"caught"), queued.set))
    await queued.wait()
    raise_fatal_errors(broker)
    assert combined_status([await caught]) == 503  # it was still lingering
    assert combined_status([await broker.send(messages(topic, b"after"))]) == 200
    assert combined_status([(await broker.send_atomic([messages(topic, b"atomic again")]))[0]]) == 200
    assert [message.value() for message in kafka.read(topic)] == [
        b"before",
        b"atomic",
        b"after",
        b"atomic again",
    ]


async def test_a_fatal_error_not_yet_heard_of_is_safe_to_retry(broker, kafka):
    topic = kafka.create_topic()
    await broker.send(messages(topic, b"before"))
    raise_fatal_errors(broker)
    assert combined_status([await broker.send(messages(topic, b"a", b"b"))]) == 503
    assert combined_status([await broker.send(messages(topic, b"a", b"b"))]) == 200
    assert [message.value() for message in kafka.read(topic)] == [b"before", b"a", b"b"]


@pytest.mark.parametrize(
    ("name", "value", "mentions"),
    [
        ("acks", "1", "must be all"),
        ("enable.idempotence", "false", "must be true"),
        ("delivery.timeout.ms", "1", "kafka.delivery_timeout"),
        ("sasl.jaas.config", "x", "sasl.username"),
        ("no.such.property", "1", "no.such.property"),
        ("batch.size", "big", "batch.size"),
    ],
)
async def test_properties_that_would_break_a_promise_stop_the_start(name, value, mentions):
    with pytest.raises(ConfigError, match=mentions):
        await KafkaBroker(KafkaSettings(servers=("127.0.0.1:1",), properties={name: value})).start()
