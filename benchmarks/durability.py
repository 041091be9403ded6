"""What keys and the spool cost, on real Kafka: `python -m benchmarks.durability`.

It starts its own services on loopback, and exits with 1 if a target is missed.
"""

import asyncio
import json
import os
import tempfile
import time
from collections.abc import Awaitable, Callable
from itertools import count, pairwise
from pathlib import Path
from statistics import median
from uuid import uuid4

import click
import uvloop

from benchmarks.meter import cpu_seconds, peak_mb
from benchmarks.overload import Row, connect, spell
from benchmarks.records import make_records, schema_text
from benchmarks.results import MeasurementError
from benchmarks.services import KafkaTopics
from sidecar.config import Settings
from sidecar.state.keys import Change, Entry
from sidecar.state.opening import State
from tests.e2e.tallies import metric
from tests.services.kafka import Kafka
from tests.services.process import HOST, free_port
from tests.services.registry import Registry
from tests.services.sidecar import Sidecar

MAX_COST_RATIO = 1.5
MAX_MB = 100
MAX_START_SECONDS = 2.0
ROUNDS = 5
TURNS = 9  # in a round: short ones, so that both sides meet the same machine
REPLY = b'{"offsets":[{"partition":1,"offset":123456}],"value_schema_id":1,"requestStatus":"OK"}'


async def send(port: int, request: Callable[[], bytes], requests: int, connections: int, status: int) -> None:
    left = iter(range(requests))

    async def call() -> None:
        connection = await connect(port)
        for _ in left:
            if (answer := await connection.ask(request())) != status:
                raise MeasurementError(f"answered {answer}: {connection.body[:400]!r}")
        connection.transport.close()

    async with asyncio.timeout(600):
        await asyncio.gather(*(call() for _ in range(connections)))


async def drained(sidecar: Sidecar) -> None:
    async with asyncio.timeout(600):
        await asyncio.sleep(0.3)  # the gauge is that old
        while metric(sidecar, "sidecar_spool_records "):
            await asyncio.sleep(0.3)


async def store_keys(folder: str, keys: int) -> None:
    state = State(Settings(state=folder))
    await state.open()
    for _ in range(keys // 10_000):
        for _ in range(100):
            entries = (Entry(os.urandom(16), int(time.time() * 1000), False, 200, REPLY) for _ in range(100))
            await state.keys.claim([Change(os.urandom(16), entry.packed(), ()) for entry in entries])
        await state.local_keys.tidy()
    await state.close()


class Bench:
    def __init__(self, kafka: Kafka, registry: Registry) -> None:
        self._topics = KafkaTopics(kafka.servers, registry.url)

    def sidecar(self, folder: str, *spooled: str, servers: str = "") -> Sidecar:
        services = "--kafka", servers or self._topics.servers, "--registry", self._topics.registry_url
        config = {"topics": {topic: {"spool": True} for topic in spooled}}
        return Sidecar(*services, "--state", folder, config=config)

    def body(self, records: int) -> tuple[str, bytes]:
        """A new topic, and a body for it with a pinned Avro schema."""
        topic = f"durability-{uuid4().hex[:8]}"
        self._topics.create(topic)
        schema_id = self._topics.register(topic, "value", "avro", schema_text("flat", "avro"))
        made = [{"key": key, "value": value} for key, value in make_records("flat", None, records, 1)]
        return topic, json.dumps(
            {"valueSchemaId": schema_id, "records": made}, separators=(",", ":")
        ).encode()

    async def keys(self, folder: str, stored: int) -> list[Row]:
        await store_keys(folder, stored)
        (topic, body), numbers, requests = self.body(1), count(), 5000  # a round then has one of indexing
        plain, keyed = spell(topic, body), spell(topic, body, "Idempotency-Key: \0\r\n").split(b"\0")

        def with_key() -> bytes:
            return (b"%032x" % next(numbers)).join(keyed)

        with self.sidecar(f"{folder}/other") as usual, self.sidecar(folder) as dearer:
            costs = await _take_turns(
                requests,
                (usual, lambda: send(usual.port, lambda: plain, requests, 128, 200)),
                (dearer, lambda: send(dearer.port, with_key, requests, 128, 200)),
            )
            memory = peak_mb(dearer.pid)
        self._require(topic, 2 * requests * TURNS * (1 + ROUNDS))
        on_disk = f"{_megabytes(folder):,.0f} MB on disk for {stored + next(numbers):,}"
        return [
            _ratio(f"1 record, keyed against unkeyed, {stored:,} keys stored", *costs),
            Row("", f"peak {memory:.0f} MB; {on_disk}"),
        ]

    async def spool(self, folder: str) -> list[Row]:
        (direct, body), (spooled, its_body), requests = self.body(100), self.body(100), 1000
        plain, deposit = spell(direct, body), spell(spooled, its_body)

        async def accept_and_drain() -> None:
            await send(dearer.port, lambda: deposit, requests, 32, 202)
            await drained(dearer)

        with self.sidecar(f"{folder}/other") as usual, self.sidecar(folder, spooled) as dearer:
            costs = await _take_turns(
                requests,
                (usual, lambda: send(usual.port, lambda: plain, requests, 32, 200)),
                (dearer, accept_and_drain),
            )
        for topic in direct, spooled:
            self._require(topic, 100 * requests * TURNS * (1 + ROUNDS))
        return [_ratio("100 records, spooled and drained against direct", *costs)]

    async def backlog(self, folder: str, megabytes: int) -> list[Row]:
        topic, body = self.body(100)
        request, requests, nowhere = spell(topic, body), 0, f"{HOST}:{free_port()}"
        with self.sidecar(folder, topic, servers=nowhere) as sidecar:
            while metric(sidecar, "sidecar_spool_bytes") < megabytes * 2**20:
                await send(sidecar.port, lambda: request, 1000, 32, 202)
                requests += 1000
            accepting = peak_mb(sidecar.pid)
        full, began = _megabytes(folder), time.perf_counter()  # it was ended by kill -9
        with self.sidecar(folder, topic) as sidecar:
            await send(sidecar.port, lambda: request, 1, 1, 202)
            seconds = time.perf_counter() - began
            await drained(sidecar)
            rate = 100 * requests / (time.perf_counter() - began)
            draining = peak_mb(sidecar.pid)
            await asyncio.sleep(3)
        self._require(topic, 100 * (requests + 1))
        peaks = f"peak {accepting:.0f} MB accepting, {draining:.0f} MB draining"
        return [
            Row(
                f"A backlog of {megabytes:,} MB",
                peaks,
                f"under {MAX_MB} MB",
                max(accepting, draining) < MAX_MB,
            ),
            Row("", f"first 202 {seconds:.2f} s after a restart", "within 2 s", seconds < MAX_START_SECONDS),
            Row(
                "",
                f"drains {rate:,.0f} records a second; {full:,.0f} MB on disk, then {_megabytes(folder):.0f}",
            ),
        ]

    def _require(self, topic: str, records: int) -> None:
        """Transactions' markers take offsets too, but far fewer."""
        if not records <= (found := self._topics.count(topic)) <= 1.01 * records:
            raise MeasurementError(
                f"{records:,} records were accepted, and the topic's offsets come to {found:,}"
            )


async def _take_turns(
    requests: int, *sides: tuple[Sidecar, Callable[[], Awaitable[None]]]
) -> list[list[float]]:
    """For each side, the CPU that a request took in each round, with all that its process did afterwards."""
    readings: list[list[float]] = [[] for _ in sides]
    for _ in range(1 + ROUNDS):  # the first warms up
        for _, load in sides * TURNS:
            await load()
        await asyncio.sleep(1)
        for (sidecar, _), own in zip(sides, readings, strict=True):
            own.append(cpu_seconds(sidecar.pid))
    return [[(after - before) / TURNS / requests for before, after in pairwise(own)] for own in readings]


def _ratio(case: str, usual: list[float], dearer: list[float]) -> Row:
    ratios = [more / less for less, more in zip(usual, dearer, strict=True)]
    found = (
        f"{median(dearer) * 1e6:.0f} µs of CPU against {median(usual) * 1e6:.0f}: "
        f"{median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
    )
    return Row(case, found, f"at most {MAX_COST_RATIO}x", median(ratios) <= MAX_COST_RATIO)


def _megabytes(folder: str) -> float:
    return sum(file.stat().st_size for file in Path(folder).iterdir()) / 2**20


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(["keys", "spool", "backlog"]))
@click.option("--keys", default=1_000_000, type=click.IntRange(0, 5_000_000), help="Keys stored beforehand.")
@click.option("--backlog", default=1024, type=click.IntRange(1, 3000), help="Megabytes.")
def main(parts: tuple[str, ...], keys: int, backlog: int) -> None:
    rows: list[Row] = []
    cleaning = {"log.retention.check.interval.ms": 2000, "log.initial.task.delay.ms": 2000}
    with Kafka(settings=cleaning, benchmark=True) as kafka, Registry() as registry:
        bench = Bench(kafka, registry)
        click.echo("| Case | Found | Target | |\n| --- | --- | --- | --- |")
        for part in parts or ("keys", "spool", "backlog"):
            sizes = {"keys": [keys], "backlog": [backlog]}.get(part, [])
            with tempfile.TemporaryDirectory(prefix="bench-state-") as folder:
                found = uvloop.run(getattr(bench, part)(folder, *sizes))
            click.echo("\n".join(map(str, found)))
            rows += found
    raise SystemExit(any(row.met is False for row in rows))


if __name__ == "__main__":
    main()
