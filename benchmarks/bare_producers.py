"""A limit: each broker's client library sending ready bytes and taking every report, with no HTTP."""

import io
import json
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from multiprocessing import get_context

import fastavro

from benchmarks.records import schema_text
from benchmarks.results import BARE_PRODUCER, MeasurementError, Result
from benchmarks.workload import Workload

_BURST = 100
_PULSAR_BURSTS_IN_FLIGHT = 100

Ready = list[tuple[str, bytes]]
Loop = Callable[[float], int]  # sends for some seconds, waits for the reports, and counts the good ones


def measure_bare_producer(workload: Workload, warm_up_seconds: int, seconds: int) -> Result:
    """Sends the records of an Avro cell, from a process of its own."""
    cell = workload.cell
    schema = fastavro.parse_schema(json.loads(schema_text(cell.shape, "avro")))
    on_kafka = cell.broker == "kafka"
    ready = []
    for key, value in workload.records:
        payload = io.BytesIO()
        payload.write(bytes(5 if on_kafka else 0))  # as long as Confluent's framing
        fastavro.schemaless_writer(payload, schema, value)
        ready.append((key, payload.getvalue()))
    connect, address = (_kafka, workload.topics.servers) if on_kafka else (_pulsar, workload.topics.url)
    before = workload.stored()
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        running = pool.submit(_run, connect, address, workload.topic, ready, warm_up_seconds, seconds)
        warmed, records, cpu_seconds, wall_seconds = running.result()
    if (stored := workload.stored() - before) != warmed + records:
        raise MeasurementError(f"{warmed + records} records were acknowledged, and {stored} arrived")
    return Result(
        cell,
        BARE_PRODUCER,
        records=records,
        records_per_cpu_second=records / cpu_seconds,
        records_per_second=records / wall_seconds,
        cores=cpu_seconds / wall_seconds,
    )


def _run(
    connect: Callable[..., Loop], address: str, topic: str, ready: Ready, warm_up_seconds: int, seconds: int
) -> tuple[int, int, float, float]:
    loop = connect(address, topic, ready)
    warmed = loop(warm_up_seconds)
    cpu, wall = time.process_time(), time.perf_counter()
    records = loop(seconds)
    return warmed, records, time.process_time() - cpu, time.perf_counter() - wall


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
