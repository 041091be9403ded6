"""What a caller cannot see or bring about, but depends on."""

import asyncio
import gc
import weakref
from types import SimpleNamespace

from sidecar.brokers.kafka.broker import KafkaBroker
from sidecar.config import KafkaSettings
from sidecar.core import Messages


async def test_a_success_without_an_offset_is_not_a_200(kafka):
    topic, broker = kafka.create_topic(), KafkaBroker(KafkaSettings(servers=(kafka.servers,)))
    messages = Messages(topic, [b"key"], [b"value"])
    assert (await broker.send(messages)).status == 200

    def produce(topic, value, key, partition, report, *_):
        presumed = SimpleNamespace(partition=lambda: 0, offset=lambda: None)
        asyncio.get_running_loop().call_soon(report, None, presumed)

    [lane] = broker._open
    lane.producer = SimpleNamespace(produce=produce, purge=lane.producer.purge)
    assert (await broker.send(messages)).status == 504
    await broker.close()


async def test_a_stalled_producer_is_freed_without_waiting_for_a_collection(kafka):
    topic = kafka.create_topic()
    broker = KafkaBroker(KafkaSettings(servers=(kafka.servers,), delivery_timeout=1))
    messages = Messages(topic, [b"key"], [b"value"])
    await broker.start()
    async with asyncio.timeout(60):
        while (await broker.send(messages)).status != 200:
            pass
        lanes = weakref.WeakSet(broker._open)
        gc.disable()
        try:
            kafka.freeze()
            assert (await broker.send(messages)).status == 504
            while len(lanes) == 2:
                await asyncio.sleep(0.1)
        finally:
            gc.enable()
    assert len(lanes) == 1
    await broker.close()
