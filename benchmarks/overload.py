"""Overload, limits, costly requests and sick topics, with default settings: `python -m benchmarks.overload`.

It starts its own services on loopback, and exits with 1 if a target is missed.
"""

import asyncio
import gzip
import resource
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from math import inf
from typing import NamedTuple
from uuid import uuid4

import click
import uvloop

from benchmarks.meter import cpu_seconds, peak_mb
from benchmarks.overload_neighbours import Row, Troubles, cluster_troubles, pulsar_troubles
from benchmarks.overload_shapes import dump
from benchmarks.records import make_records, schema_text
from benchmarks.services import KafkaTopics
from sidecar.config import Limits
from tests.services.kafka import Kafka
from tests.services.process import HOST
from tests.services.registry import Registry
from tests.services.sidecar import Sidecar

LIMITS = Limits()
PARTS = ("flood", "frozen", "limits", "size", "memory", "spool", "callers", "cluster", "pulsar")
OVERLOAD = 10
MAX_MB = 200
MAX_REFUSAL_SECONDS = 1.0
MAX_COST_RATIO = 13  # "about ten"
MAX_DELAY_SECONDS = 0.05


class Shape(NamedTuple):
    name: str
    records: int
    value_bytes: int | None = None  # None is a flat record of about 250 bytes


ONE, HUNDRED = Shape("1 record", 1), Shape("100 records", 100)
# With their connections. Memory grows with these, since a body is read before it can be refused.
FLOODS = [(ONE, 5000), (HUNDRED, 1000), (HUNDRED, 5000), (Shape("4 MB", 40, 100_000), 120)]
TENFOLD = [
    (HUNDRED, Shape("1,000 records", 1000)),
    (Shape("1,000 records", 1000), Shape("10,000 records", 10_000)),
    (Shape("a 100 KB value", 1, 100_000), Shape("a 1 MB value", 1, 1_000_000)),
    (Shape("a 1 MB value", 1, 1_000_000), Shape("ten 1 MB values", 10, 1_000_000)),
]


@dataclass
class Answers:
    """Seconds taken, by status. Status 0 is a connection that broke."""

    seconds: dict[int, list[float]] = field(default_factory=dict)

    def count(self, *statuses: int) -> int:
        return sum(len(self.seconds.get(status, ())) for status in statuses or self.seconds)

    def percentile(self, status: int, share: float) -> float:
        ordered = sorted(self.seconds[status])
        return ordered[min(len(ordered) - 1, int(share * len(ordered)))]


class Connection(asyncio.Protocol):
    """The least of HTTP, because the callers must cost less than the sidecar that they are to overload."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = transport
        self._answer: asyncio.Future[int] = asyncio.Future()

    def ask(self, request: bytes) -> asyncio.Future[int]:
        self._answer, self._received = asyncio.Future(), b""
        self.transport.write(request)
        return self._answer

    def data_received(self, data: bytes) -> None:
        self._received += data
        head, ended, self.body = self._received.partition(b"\r\n\r\n")
        if ended and len(self.body) >= int(head.partition(b"Content-Length: ")[2].partition(b"\r")[0]):
            self._answer.set_result(int(head[9:12]))
            if b"Connection: close" in head:
                self.transport.close()

    def connection_lost(self, error: Exception | None) -> None:
        if not self._answer.done():
            self._answer.set_result(0)


async def connect(port: int) -> Connection:
    return (await asyncio.get_running_loop().create_connection(Connection, HOST, port))[1]


def spell(topic: str, body: bytes, extra_headers: str = "") -> bytes:
    head = f"POST /producers/{topic} HTTP/1.1\r\nHost: {HOST}\r\nContent-Type: application/json\r\n"
    return f"{head}{extra_headers}Content-Length: {len(body)}\r\n\r\n".encode() + body


async def load(
    port: int,
    request: bytes,
    connections: int,
    seconds: float,
    rate: float = inf,
    at_end: Callable[[], None] = lambda: None,
) -> Answers:
    """Requests are due at `rate` a second, spread over the connections. A 429 does not slow them."""
    answers = Answers()
    opened = [await connect(port) for _ in range(connections)]
    start = time.perf_counter()
    asyncio.get_running_loop().call_later(seconds, at_end)

    async def call(connection: Connection, due: float) -> None:
        while max(due, time.perf_counter()) < start + seconds:
            if (early := due - time.perf_counter()) > 0:
                await asyncio.sleep(early)
            if connection.transport.is_closing():
                connection = await connect(port)
            asked = time.perf_counter()
            status = await connection.ask(request)
            answers.seconds.setdefault(status, []).append(time.perf_counter() - asked)
            # It may have been refused before it was all sent.
            while not connection.transport.is_closing() and connection.transport.get_write_buffer_size():
                await asyncio.sleep(0.005)
            due += connections / rate
        connection.transport.close()

    async with asyncio.timeout(seconds + 90):
        await asyncio.gather(*(call(each, start + number / rate) for number, each in enumerate(opened)))
    return answers


class Bench:
    def __init__(self, kafka: Kafka, registry: Registry, seconds: float) -> None:
        self._kafka = kafka
        self._topics = KafkaTopics(kafka.servers, registry.url)
        self._seconds = seconds

    def sidecar(self) -> Sidecar:
        return Sidecar("--kafka", self._kafka.servers, "--registry", self._topics.registry_url)

    def request(self, shape: Shape) -> tuple[str, bytes]:
        """A new topic, and a request to it with a pinned Avro schema."""
        topic, kind = f"overload-{uuid4().hex[:8]}", "text" if shape.value_bytes else "flat"
        self._topics.create(topic)
        schema_id = self._topics.register(topic, "value", "avro", schema_text(kind, "avro"))
        records = [{"key": k, "value": v} for k, v in make_records(kind, shape.value_bytes, shape.records, 1)]
        return topic, spell(topic, dump({"valueSchemaId": schema_id, "records": records}))

    async def flood(self, shape: Shape, connections: int, *, frozen: bool) -> list[Row]:
        topic, request = self.request(shape)
        with self.sidecar() as sidecar:
            warm_up = await load(sidecar.port, request, 1, 0.5)
            usual = await load(sidecar.port, request, min(64, connections // 30), 2)
            carried = usual.count(200) / 2
            if frozen:
                self._kafka.freeze()
            flood = await load(
                sidecar.port, request, connections, self._seconds, OVERLOAD * carried, self._kafka.thaw
            )
            memory = peak_mb(sidecar.pid)
        acknowledged = sum(run.count(200) for run in (warm_up, usual, flood)) * shape.records
        unknown, stored = flood.count(0, 500, 504) * shape.records, self._topics.count(topic)
        case = f"{shape.name}, {connections:,} connections" + ", broker frozen" * frozen
        shares = ", ".join(f"{flood.count(s) / flood.count():.0%} {s}" for s in sorted(flood.seconds))
        sent = flood.count() / self._seconds / carried
        status = 429 if flood.count(429) else 200  # if none is refused, none may be kept waiting either
        median, slow = flood.percentile(status, 0.5), flood.percentile(status, 0.99)
        waits = f"{status}s: p50 {median * 1000:.0f} ms, p99 {slow * 1000:.0f} ms"
        counts = f"{stored:,} records stored, {acknowledged:,} acknowledged, {unknown:,} unknown"
        return [
            Row(case, f"carries {carried:,.0f} a second; {OVERLOAD}x due, {sent:.1f}x sent: {shares}"),
            Row("", waits, "p99 under 1 s", slow < MAX_REFUSAL_SECONDS),
            Row("", f"peak {memory:.0f} MB", f"under {MAX_MB} MB", memory < MAX_MB),
            Row("", counts, "none lost or extra", 0 <= stored - acknowledged <= unknown),
        ]

    async def refusals(self) -> list[Row]:
        topic, good = self.request(ONE)
        rows = []
        with self.sidecar() as sidecar:
            await load(sidecar.port, good, 1, 0.2)
            stored = self._topics.count(topic)
            for case, body, headers, words in _past_the_limits():
                request, connection = spell(topic, body, headers), await connect(sidecar.port)
                asked = time.perf_counter()
                status = await connection.ask(request)
                seconds = time.perf_counter() - asked
                connection.transport.abort()
                refused = status in (400, 413) and words in connection.body.decode()
                met = refused and seconds < MAX_REFUSAL_SECONDS and self._topics.count(topic) == stored
                rows.append(Row(case, f"{status} in {seconds * 1000:.0f} ms", "refused within 1 s", met))
            memory = peak_mb(sidecar.pid)
        return [*rows, Row("", f"peak {memory:.0f} MB", f"under {MAX_MB} MB", memory < MAX_MB)]

    async def tenfold(self, usual: Shape, large: Shape) -> list[Row]:
        small, costs = self.request(ONE)[1], []
        with self.sidecar() as sidecar:
            await load(sidecar.port, small, 1, 0.2)
            for shape in (usual, large):
                request = self.request(shape)[1]
                await load(sidecar.port, request, 1, 0.5)
                before = cpu_seconds(sidecar.pid)
                answers = await load(sidecar.port, request, 1, self._seconds / 2)
                costs.append((cpu_seconds(sidecar.pid) - before) / answers.count(200))
            alone = await load(sidecar.port, small, 1, self._seconds / 2, 500)
            beside, _ = await asyncio.gather(
                load(sidecar.port, small, 1, self._seconds / 2, 500),
                load(sidecar.port, request, 1, self._seconds / 2, 4),
            )
        ratio, worst = costs[1] / costs[0], beside.percentile(200, 1)
        cost = f"{costs[1] * 1000:.2f} against {costs[0] * 1000:.2f} ms of CPU: {ratio:.1f}x"
        delay = (
            f"slowest small request {worst * 1000:.0f} ms ({alone.percentile(200, 1) * 1000:.0f} ms alone)"
        )
        return [
            Row(f"{large.name} against {usual.name}", cost, f"{MAX_COST_RATIO}x", ratio <= MAX_COST_RATIO),
            Row("", delay, "50 ms", worst <= MAX_DELAY_SECONDS and beside.count(200) == beside.count()),
        ]


def _past_the_limits() -> Iterator[tuple[str, bytes, str, str]]:
    """Each case's name, body and headers, and words that its refusal must have."""
    room = LIMITS.max_body_bytes - 1000

    def records(text: bytes) -> bytes:
        return b'{"records":[' + text + b"]}"

    def schema(size: int) -> bytes:
        return dump({"valueFormat": "avro", "valueSchema": " " * size, "records": [{"value": 1}]})

    yield "A body over the limit", b" " * (LIMITS.max_body_bytes + 1), "", "max_body_bytes"
    bomb = gzip.compress(b" " * (100 << 20)) * 100
    yield "10 GB, gzipped", bomb, "Content-Encoding: gzip\r\n", "max_body_bytes"
    yield "One record too many", records(b'{"value":1},' * LIMITS.max_records + b"{}"), "", "max_records"
    yield "A full body of empty records", records(b"{}," * (room // 3) + b"{}"), "", "max_records"
    deep = b"[" * (room // 2) + b"]" * (room // 2)
    yield "A full body of nesting", records(b'{"value":' + deep + b"}"), "", "nested"
    yield "A schema over the limit", schema(LIMITS.max_schema_bytes + 1), "", "max_schema_bytes"
    yield "A full body of schema", schema(room), "", "max_schema_bytes"


@click.command(help=__doc__)
@click.option("--seconds", default=5.0, type=click.FloatRange(1, 10), help="How long each flood lasts.")
@click.option("--only", type=click.Choice(PARTS), multiple=True)
def main(seconds: float, only: tuple[str, ...]) -> None:
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))  # the sidecar inherits it
    missed = False
    with Kafka(benchmark=True) as kafka, Registry() as registry:
        bench, troubles = Bench(kafka, registry, seconds), Troubles(kafka, registry)
        parts = {
            "flood": lambda: nullcontext([partial(bench.flood, *flood, frozen=False) for flood in FLOODS]),
            "frozen": lambda: nullcontext([partial(bench.flood, *flood, frozen=True) for flood in FLOODS]),
            "limits": lambda: nullcontext([bench.refusals]),
            "size": lambda: nullcontext([partial(bench.tenfold, *pair) for pair in TENFOLD]),
            "memory": lambda: nullcontext(troubles.memory()),
            "spool": lambda: nullcontext([partial(each, spooled=True) for each in troubles.memory()]),
            "callers": lambda: nullcontext(troubles.callers()),
            "cluster": cluster_troubles,
            "pulsar": pulsar_troubles,
        }
        click.echo("| Case | Found | Target | Verdict |\n| - | - | - | - |")
        for part in only or PARTS:
            with parts[part]() as measures:
                for measure in measures:
                    for row in uvloop.run(measure()):
                        click.echo(row)
                        missed |= row.met is False
    raise SystemExit(missed)


if __name__ == "__main__":
    main()
