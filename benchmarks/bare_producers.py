"""A limit: each broker's client library sending ready bytes and taking every report, with no HTTP.

It runs on the sidecar's interpreter, so it imports nothing that only the benchmark has installed.
"""

import json
import pickle
import sys
import threading
import time
from collections.abc import Callable
from itertools import cycle, islice

_BURST = 100
_PULSAR_BURSTS_IN_FLIGHT = 100

Ready = list[tuple[str, bytes]]
Loop = Callable[[float], int]  # sends for some seconds, waits for the reports, and counts the good ones


def main() -> None:
    """Reads its arguments as a pickle, and prints records warmed, records, CPU seconds and seconds."""
    broker, address, topic, ready, warm_up_seconds, seconds = pickle.load(sys.stdin.buffer)
    loop = {"kafka": _kafka, "pulsar": _pulsar}[broker](address, topic, ready)
    warmed = loop(warm_up_seconds)
    cpu, wall = time.process_time(), time.perf_counter()
    records = loop(seconds)
    print(json.dumps([warmed, records, time.process_time() - cpu, time.perf_counter() - wall]))


def _kafka(servers: str, topic: str, ready: Ready) -> Loop:
    from confluent_kafka import Producer

    producer = Producer({"bootstrap.servers": servers, "acks": "all", "enable.idempotence": True})
    records = cycle([(key.encode(), value) for key, value in ready])

    def loop(seconds: float) -> int:
        delivered = 0

        def report(error: object, message: object) -> None:
            nonlocal delivered
            delivered += error is None

        deadline = time.perf_counter() + seconds
        while time.perf_counter() < deadline:
            for key, value in islice(records, _BURST):
                producer.produce(topic, value, key, on_delivery=report)
            producer.poll(0.01 if len(producer) > 50_000 else 0)
        producer.flush(30)
        return delivered

    return loop


def _pulsar(url: str, topic: str, ready: Ready) -> Loop:
    import pulsar

    client = pulsar.Client(url, logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error))
    pending = _BURST * _PULSAR_BURSTS_IN_FLIGHT
    producer = client.create_producer(
        topic,
        batching_enabled=True,
        max_pending_messages=pending,
        max_pending_messages_across_partitions=4 * pending,
    )
    records = cycle(ready)

    def loop(seconds: float) -> int:
        room = threading.Semaphore(_PULSAR_BURSTS_IN_FLIGHT)
        reported = delivered = 0
        ok = pulsar.Result.Ok

        def report(result: object, message_id: object) -> None:
            nonlocal reported, delivered
            delivered += result == ok
            reported += 1
            if not reported % _BURST:
                room.release()

        deadline = time.perf_counter() + seconds
        while time.perf_counter() < deadline and room.acquire(timeout=30):
            for key, value in islice(records, _BURST):
                producer.send_async(value, report, partition_key=key)
        for _ in range(_PULSAR_BURSTS_IN_FLIGHT):
            if not room.acquire(timeout=30):
                break
        return delivered

    return loop


if __name__ == "__main__":
    main()
