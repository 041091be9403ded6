"""What a healthy topic, a probe and the process's memory suffer beside each kind of trouble."""

import asyncio
import json
import os
import resource
import socket
import ssl
import threading
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from http.client import HTTPConnection, HTTPSConnection
from tempfile import TemporaryDirectory
from typing import NamedTuple
from uuid import uuid4

import aiohttp
import trustme
from confluent_kafka.admin import NewTopic

from benchmarks.meter import cpu_seconds, peak_mb
from benchmarks.overload_shapes import SHAPES, Shape, avro_record, dump, optional_fields, with_headers
from tests.services import pulsar_topics
from tests.services.client import request
from tests.services.kafka import Kafka
from tests.services.process import HOST, free_port, wait_until
from tests.services.pulsar import Pulsar
from tests.services.registry import Registry
from tests.services.sidecar import Sidecar

MAX_MIB = 200
MAX_HEALTHY_SECONDS = 2.0
MAX_PROBE_SECONDS = 0.5
_AUTHORITY = trustme.CA()

Trouble = Callable[[Sidecar, aiohttp.ClientSession], Awaitable[Counter[object]]]


class Row(NamedTuple):
    case: str
    found: str
    target: str = ""
    met: bool | None = None

    def __str__(self) -> str:
        verdict = {True: "met", False: "MISSED", None: ""}[self.met]
        return f"| {self.case} | {self.found} | {self.target} | {verdict} |"


def _texts(*values: str, **fields: object) -> bytes:
    return dump({"valueFormat": "string", "records": [{"value": value, **fields} for value in values]})


async def _post(http: aiohttp.ClientSession, url: str, body: bytes) -> object:
    try:
        async with http.post(url, data=body) as response:
            await response.read()
            return response.status
    except (aiohttp.ClientError, TimeoutError):
        return "broken"


async def _together(http: aiohttp.ClientSession, url: str, body: bytes, count: int) -> Counter[object]:
    return Counter(await asyncio.gather(*(_post(http, url, body) for _ in range(count))))


async def _for_a_while(seconds: float, callers: int, ask: Callable[[], Awaitable[object]]) -> Counter[object]:
    statuses: Counter[object] = Counter()
    end = time.monotonic() + seconds

    async def call() -> None:
        while time.monotonic() < end:
            statuses[await ask()] += 1
            await asyncio.sleep(0.2)

    await asyncio.gather(*(call() for _ in range(callers)))
    return statuses


class _Bystander(threading.Thread):
    """On a thread, so that making the trouble does not count as the sidecar's delay."""

    def __init__(self, ask: Callable[[], int]) -> None:
        super().__init__()
        self.statuses: Counter[object] = Counter()
        self.slowest = 0.0
        self.stopping = threading.Event()
        self._ask = ask
        ask()  # a first transaction takes a second, trouble or none

    def run(self) -> None:
        while not self.stopping.wait(0.05):
            asked = time.monotonic()
            try:
                self.statuses[self._ask()] += 1
            except OSError:
                self.statuses["broken"] += 1
            self.slowest = max(self.slowest, time.monotonic() - asked)


def _kept_connection(sidecar: Sidecar, path: str, tls: ssl.SSLContext | None) -> Callable[[], int]:
    connection = (
        HTTPSConnection(HOST, sidecar.port, context=tls) if tls else HTTPConnection(HOST, sidecar.port)
    )

    def ask() -> int:
        connection.request("POST", path, _texts("healthy"))
        with connection.getresponse() as response:
            response.read()
            return response.status

    return ask


async def beside(
    case: str,
    config: dict[str, object],
    healthy: str,
    trouble: Trouble,
    *,
    tls: bool = False,
    atomic: bool = True,
    must_serve: bool = False,
    judged: bool = True,
    spooled: bool = False,
) -> list[Row]:
    """Runs the trouble against a new sidecar. Probes use the management port, as in the manifest."""
    probes, context = free_port(), None
    with ExitStack() as held:
        config = config | {"management": {"host": HOST, "port": probes}}
        if spooled:
            case, state = f"{case}, spooled", held.enter_context(TemporaryDirectory())
            config |= {"state": state, "topics": {"*": {"spool": True}, healthy: {"spool": False}}}
        if tls:
            pem = _AUTHORITY.issue_cert(HOST).private_key_and_cert_chain_pem
            config["tls"] = {"cert_file": held.enter_context(pem.tempfile())}
            context = ssl.create_default_context(cadata=_AUTHORITY.cert_pem.bytes().decode())
        sidecar = held.enter_context(Sidecar(config=config))
        paths = [f"/producers/{healthy}{query}" for query in ("", "?atomic=true")[: 1 + atomic]]
        callers = [_Bystander(_kept_connection(sidecar, path, context)) for path in paths]
        probe = _Bystander(lambda: request("GET", f"http://{HOST}:{probes}", "/health/liveness").status)
        for each in (*callers, probe):
            each.start()
        try:
            connector = aiohttp.TCPConnector(limit=0, ssl=context or True)
            base = f"{'https' if tls else 'http'}://{HOST}:{sidecar.port}"
            async with aiohttp.ClientSession(base, connector=connector) as http:
                statuses = await trouble(sidecar, http)
            if spooled:
                wait_until(partial(_has_drained, probes), "the spool to drain")
        finally:
            for each in (*callers, probe):
                each.stopping.set()
                each.join()
        memory = peak_mb(sidecar.pid)
    got, slowest = sum((each.statuses for each in callers), Counter()), max(each.slowest for each in callers)
    found = (
        f"{_shown(statuses)}; peak {memory:.0f} MiB; healthy: {_shown(got)}, slowest {slowest:.2f} s; "
        f"probe {probe.slowest:.2f} s"
    )
    met = (
        memory < MAX_MIB
        and set(got) <= {200}
        and slowest < MAX_HEALTHY_SECONDS
        and probe.slowest < MAX_PROBE_SECONDS
        and (set(statuses) == {202 if spooled else 200} or not must_serve)
    )
    return [Row(case, found, "200 MiB; only 200s in 2 s; 0.5 s" if judged else "", met if judged else None)]


def _has_drained(management_port: int) -> bool:
    time.sleep(0.5)  # the gauge is refreshed four times a second
    return "\nsidecar_spool_records 0" in request("GET", f"http://{HOST}:{management_port}", "/metrics").text


def _shown(statuses: Counter[object]) -> str:
    return ", ".join(f"{count:,} x {status}" for status, count in statuses.most_common()) or "nothing asked"


class Troubles:
    """Those that one broker and a registry can show."""

    def __init__(self, kafka: Kafka, registry: Registry) -> None:
        self._kafka, self._registry = kafka, registry
        self._config: dict[str, object] = {"kafka": kafka.servers, "registry": registry.url}
        self._topic = kafka.create_topic()
        self._beside = partial(beside, config=self._config, healthy=kafka.create_topic())

    def memory(self) -> list[Callable[[], Awaitable[list[Row]]]]:
        shapes = {shape: self._shape(shape) for shape in SHAPES}
        crowd, schemas = self._crowd(2000, 100_000), self._schemas()

        async def all_at_once(sidecar: Sidecar, http: aiohttp.ClientSession) -> Counter[object]:
            statuses = await schemas(sidecar, http)
            for _ in range(2):
                troubles = (*shapes.values(), crowd, self._stalled)
                statuses += sum(await asyncio.gather(*(each(sidecar, http) for each in troubles)), Counter())
            return statuses

        return [
            *(partial(self._beside, s.name, trouble=shapes[s], must_serve=s.ordinary) for s in SHAPES),
            partial(self._beside, "2,000 connections send 100 KB", trouble=crowd),
            partial(self._beside, "The same with TLS", trouble=crowd, tls=True),
            partial(self._beside, "1,000 connections send 500 KB", trouble=self._crowd(1000, 500_000)),
            partial(self._beside, "600 Avro schemas of 100 fields", trouble=schemas, must_serve=True),
            partial(self._beside, "All of these at once", trouble=all_at_once),
            partial(self._beside, "All of these at once, with TLS", trouble=all_at_once, tls=True),
        ]

    def callers(self) -> list[Callable[[], Awaitable[list[Row]]]]:
        return [
            partial(self._beside, "Three stalled uploads", trouble=self._stalled),
            partial(self._beside, "No descriptors left", trouble=self._descriptors),
            partial(self._beside, "4,000 mistyped topics", trouble=self._mistyped),
            self._quota,
        ]

    def _shape(self, shape: Shape) -> Trouble:
        topic, body = self._kafka.create_topic(partitions=3), shape.body()
        if shape.schema:
            self._registry.register(f"{topic}-value", *shape.schema)
        return lambda sidecar, http: _together(http, f"/producers/{topic}", body, shape.at_once)

    def _crowd(self, connections: int, size: int) -> Trouble:
        async def trouble(sidecar: Sidecar, http: aiohttp.ClientSession) -> Counter[object]:
            await _together(http, f"/producers/{self._topic}", _texts("warm"), connections)
            return await _together(http, f"/producers/{self._topic}", _texts("x" * size), connections)

        return trouble

    def _schemas(self) -> Trouble:
        subjects = [f"wide-{uuid4().hex}" for _ in range(600)]
        for number, subject in enumerate(subjects):
            self._registry.register(subject, json.dumps(avro_record(optional_fields(100), f"R{number}")))

        async def trouble(sidecar: Sidecar, http: aiohttp.ClientSession) -> Counter[object]:
            bodies = (dump({"valueSchemaSubject": each, "records": [{"value": {}}]}) for each in subjects)
            return Counter([await _post(http, f"/producers/{self._topic}", body) for body in bodies])

        return trouble

    async def _stalled(self, sidecar: Sidecar, http: aiohttp.ClientSession) -> Counter[object]:
        release = asyncio.Event()

        async def upload(size: int) -> object:
            async def body() -> object:
                yield b" " * (size - 10)
                await release.wait()
                yield b" " * 10

            with suppress(aiohttp.ClientError):
                headers = {"Content-Length": str(size)}
                async with http.post(f"/producers/{self._topic}", data=body(), headers=headers) as response:
                    return response.status
            return "broken"

        asyncio.get_running_loop().call_later(4, release.set)
        return Counter(await asyncio.gather(*map(upload, (16 << 20, 16 << 20, 8 << 20))))

    async def _descriptors(self, sidecar: Sidecar, http: aiohttp.ClientSession) -> Counter[object]:
        resource.prlimit(sidecar.pid, resource.RLIMIT_NOFILE, (1024, 1024))
        with ExitStack() as held:
            for _ in range(1100):
                held.enter_context(socket.create_connection((HOST, sidecar.port)))
            return await _idle_share(sidecar)

    async def _mistyped(self, sidecar: Sidecar, http: aiohttp.ClientSession) -> Counter[object]:
        async def call() -> list[object]:
            return [await _post(http, f"/producers/typo-{uuid4().hex}", _texts("x")) for _ in range(500)]

        statuses = Counter(
            status for each in await asyncio.gather(*(call() for _ in range(8))) for status in each
        )
        return statuses + await _idle_share(sidecar)

    async def _quota(self) -> list[Row]:
        client_id, body = f"throttled-{uuid4().hex}", _texts(*["x" * 4000] * 500)
        self._kafka.set_quota(client_id, 100_000)

        async def trouble(sidecar: Sidecar, http: aiohttp.ClientSession) -> Counter[object]:
            statuses = await _for_a_while(20, 1, partial(_post, http, f"/producers/{self._topic}", body))
            return statuses + Counter({"throttling in the log": sidecar.log().count("hrottl")})

        # A quota is the client's, so it holds back every topic.
        config = {"kafka": {"servers": self._kafka.servers, "properties": {"client.id": client_id}}}
        return await self._beside("A broker quota", config=config, trouble=trouble, judged=False)


async def _idle_share(sidecar: Sidecar) -> Counter[object]:
    await asyncio.sleep(1)
    before = cpu_seconds(sidecar.pid)
    await asyncio.sleep(3)
    return Counter({"% of a core afterwards": round((cpu_seconds(sidecar.pid) - before) / 3 * 100)})


@contextmanager
def cluster_troubles() -> Iterator[list[Callable[[], Awaitable[list[Row]]]]]:
    """In order: the third broker is frozen, thawed, and then killed."""
    with Kafka(3) as kafka:
        sizes = (1048588, 524288, 262144, 131072, 100000, 50000, 20000, 10000)
        topics = [
            NewTopic("healthy", 2, replica_assignment=[[1, 2], [2, 1]]),
            NewTopic("followed", 1, replica_assignment=[[1, 3]]),
            NewTopic("leaderless", 2, replica_assignment=[[1], [3]], config={"min.insync.replicas": "1"}),
            *(NewTopic(f"size-{size}", 3, 3, config={"max.message.bytes": str(size)}) for size in sizes),
        ]
        admin = kafka.admin()
        for created in admin.create_topics(topics).values():
            created.result()
        wait_until(lambda: kafka.leader("leaderless", 1) == 3, "the topics", ignoring=Exception)
        on_cluster = partial(beside, config={"kafka": kafka.servers}, healthy="healthy")

        async def footprint(sidecar: Sidecar, http: aiohttp.ClientSession) -> Counter[object]:
            for size in sizes:
                await _together(http, f"/producers/size-{size}", _texts(*"v" * 100), 3)
            links = [os.path.realpath(entry) for entry in os.scandir(f"/proc/{sidecar.pid}/fd")]
            sockets = sum("socket:" in link for link in links)
            return Counter({"threads": len(os.listdir(f"/proc/{sidecar.pid}/task")), "sockets": sockets})

        async def frozen(sidecar: Sidecar, http: aiohttp.ClientSession) -> Counter[object]:
            kafka.freeze(3)
            try:
                return await _for_a_while(15, 4, partial(_post, http, "/producers/followed", _texts("x")))
            finally:
                kafka.thaw()

        async def leaderless(case: str, callers: int, records: int, query: str = "") -> list[Row]:
            if kafka.leader("leaderless", 1) == 3:
                kafka.kill(3)
                wait_until(lambda: kafka.leader("leaderless", 1) == -1, "no leader", ignoring=Exception)
            url, body = f"/producers/leaderless{query}", _texts(*["x" * 500] * records, partition=1)
            return await on_cluster(
                case, trouble=lambda sidecar, http: _for_a_while(10, callers, partial(_post, http, url, body))
            )

        yield [
            partial(on_cluster, "Eight topics with different size limits", trouble=footprint),
            # Topics that share a leader share a connection, whose answers come in order.
            partial(on_cluster, "A frozen follower", trouble=frozen, judged=False),
            partial(leaderless, "40 large requests to a leaderless partition", 40, 1000),
            partial(leaderless, "4 atomic requests to it", 4, 1, "?atomic=true"),
        ]


@contextmanager
def pulsar_troubles() -> Iterator[list[Callable[[], Awaitable[list[Row]]]]]:
    with Pulsar() as pulsar:
        _, url, _, admin_url = pulsar_topics.flags(pulsar)
        config: dict[str, object] = {"pulsar": {"url": url, "admin_url": admin_url}}
        path, body = f"/producers/{pulsar.create_topic()}", with_headers(10)
        yield [
            partial(
                beside,
                "Pulsar: 4 x 10,000 records with 10 headers",
                config,
                pulsar.create_topic(),
                lambda sidecar, http: _together(http, path, body, 4),
                atomic=False,
            )
        ]
