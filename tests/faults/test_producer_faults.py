"""What a caller cannot see or bring about, but depends on."""

import asyncio
import gc
import weakref
from types import SimpleNamespace

from sidecar.backends.kafka.broker import KafkaBroker
from sidecar.config import KafkaSettings
from sidecar.core import Messages
from sidecar.dialects.statuses import combined_status


async def test_a_success_without_an_offset_is_not_a_200(kafka):
    topic, broker = kafka.create_topic(), KafkaBroker(KafkaSettings(servers=(kafka.servers,)))
    messages = Messages(topic, [b"key"], [b"value"])
    assert combined_status([await broker.send(messages)]) == 200

    def produce(topic, value, key, partition, report, *_):
        presumed = SimpleNamespace(partition=lambda: 0, offset=lambda: None)
        asyncio.get_running_loop().call_soon(report, None, presumed)

    [producer] = broker._producers.open
    client, producer.client = producer.client, SimpleNamespace(produce=produce)
    assert combined_status([await broker.send(messages)]) == 504
    producer.client = client
    await broker.close()


async def test_a_stalled_producer_is_freed_without_waiting_for_a_collection(kafka):
    topic = kafka.create_topic()
    broker = KafkaBroker(KafkaSettings(servers=(kafka.servers,), delivery_timeout=1))
    messages = Messages(topic, [b"key"], [b"value"])
    await broker.start()
    async with asyncio.timeout(60):
        queued = asyncio.Event()
        while combined_status([await broker.send(messages, queued.set)]) != 200:
            pass
        gc.disable()
        try:
            kafka.freeze()
            queued.clear()
            sending = asyncio.create_task(broker.send(messages, queued.set))
            await queued.wait()
            [stalled] = [weakref.ref(producer) for producer in broker._producers.open if producer.sends]
            assert combined_status([await sending]) == 504
            while stalled() is not None:
                await asyncio.sleep(0.1)
        finally:
            gc.enable()
    await broker.close()
