"""Measures each job: its servers warmed up and then in turns, with a check that their records arrived."""

import json
import math
import pickle
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cache, partial

import aiohttp
import click
import uvloop
from confluent_kafka import KafkaException

from benchmarks import grid, load, meter, servers
from benchmarks.grid import Cell
from benchmarks.results import BARE_ECHO, BARE_PRODUCER, US, MeasurementError, Result, best, rivals
from benchmarks.servers import Build, Server
from benchmarks.services import Services
from benchmarks.workload import Workload, avro_payload, prepare
from tests.e2e.tallies import metric
from tests.services.process import ServiceError

_FAILURES = (MeasurementError, ServiceError, KafkaException, aiohttp.ClientError, OSError)
_STARTS = 3
_PEER_WARM_UP_CELLS = 6
_EXTRA_PEER_ROUNDS = 3
_STILL_WARMING = 1.15  # one round's records per CPU-second over the round before
_VALUES_CHECKED = 50
_DRAIN_SECONDS = 60
_MILLION_SECONDS = 120
_RATE_WITHOUT_PEERS = 2000  # requests a second that the paced generator makes with ease
_BARE_PRODUCER_CELLS = grid.BASE, replace(grid.PULSAR, feature="mixed-keys")  # the bare loop mixes keys

Start = Callable[[], AbstractContextManager[Server]]
Round = Callable[[], Result]


@dataclass(frozen=True)
class Options:
    seconds: int
    warm_up_seconds: int
    peer_warm_up_seconds: int
    repeat: int
    seed: int
    variables: dict[str, str]
    python: str
    once: set[Cell]  # not repeated
    baselines: list[Build]
    baseline_cells: set[Cell]
    peers: list[Server]
    peer_commands: dict[str, str]


@dataclass
class _Contender:
    cell: Cell
    name: str
    rounds: int
    ready: AbstractContextManager[Round]  # starts and warms up the server
    url: str | None = None
    measure: Round | None = None
    results: list[Result] = field(default_factory=list)
    error: str | None = None

    @contextmanager
    def trying(self) -> Iterator[None]:
        try:
            yield
        except _FAILURES as error:
            self.error = str(error) or type(error).__name__

    def outcome(self) -> Result:
        if self.error:
            return Result(self.cell, self.name, self.url, self.error)
        ranked = sorted(self.results, key=lambda result: result.score)
        return replace(ranked[(len(ranked) - 1) // 2], url=self.url)


class Run:
    def __init__(self, options: Options, services: Services) -> None:
        self.results: list[Result] = []
        self._options = options
        self._prepare = partial(prepare, services=services, seed=options.seed)

    def warm_up_peers(self, cells: list[Cell]) -> None:
        """A JVM compiles what it runs, so the time is shared among the first cells that it will meet."""
        seconds = self._options.peer_warm_up_seconds
        for peer in self._options.peers:
            if peer.name not in grid.JVM_PEERS:
                continue
            its_cells = dict.fromkeys(peer.cell_for(cell) for cell in cells if cell.load != "startup")
            mix = [cell for cell in its_cells if cell][: min(seconds, _PEER_WARM_UP_CELLS)]
            for cell in mix:
                click.echo(f"warming up {peer.name} at {peer.url} on {cell.name}", err=True)
                workload = self._prepare(cell)
                share = math.ceil(seconds / len(mix))
                try:
                    uvloop.run(load.one_request(peer, workload))
                    if cell.streams:
                        uvloop.run(load.stream(peer, workload, share))
                    else:
                        load.saturate(peer, workload, share)
                except _FAILURES as error:
                    click.echo(f"  failed: {error}", err=True)

    def measure(self, cells: list[Cell]) -> list[Result]:
        """The cells of one job. Its servers take turns, so that a slow spell of the machine falls on all."""
        contenders = list(self._contenders(cells))
        with ExitStack() as running:
            for turn in range(max(each.rounds for each in contenders)):
                for each in contenders:
                    if turn < each.rounds and not each.error:
                        with each.trying():
                            each.measure = each.measure or running.enter_context(each.ready)
                            each.results.append(each.measure())
        results = [each.outcome() for each in contenders]
        self.results += results
        return results

    def _contenders(self, cells: list[Cell]) -> Iterator[_Contender]:
        options, workload = self._options, cache(self._prepare)
        starting = cells[0].load == "startup"
        rounds = {c: _STARTS if starting else 1 if c in options.once else options.repeat for c in cells}
        most_rounds = max(rounds.values())

        def server(cell: Cell, name: str, rounds: int, start: Start, url: str | None = None) -> _Contender:
            if starting:
                return _Contender(cell, name, rounds, nullcontext(partial(_startup, start, workload(cell))))
            return _Contender(cell, name, rounds, self._warmed(start, workload(cell)), url)

        for cell in cells:
            baselines = options.baselines if cell in options.baseline_cells else []
            for build in (Build(US, servers.ROOT, options.python), *baselines):
                variables = options.variables if build.name == US else {}
                start = partial(servers.sidecar, build, workload(cell), variables)
                yield server(cell, build.name, rounds[cell], start)
            if cell in _BARE_PRODUCER_CELLS:
                bare = nullcontext(partial(self._bare_producer, workload(cell)))
                yield _Contender(cell, BARE_PRODUCER, rounds[cell], bare)
            if cell in (grid.SINGLE, grid.JSON_SINGLE):
                yield server(cell, BARE_ECHO, rounds[cell], partial(servers.echo, options.python))
        if starting:
            for kind, command in options.peer_commands.items():
                cell = cells[0].for_peer(kind)
                yield server(
                    cell, kind, most_rounds, partial(servers.new_peer, kind, command, workload(cell))
                )
        else:
            for peer in options.peers:
                if cell := peer.cell_for(cells[0]):
                    yield server(cell, peer.name, most_rounds, partial(nullcontext, peer), peer.url)

    @contextmanager
    def _warmed(self, start: Start, workload: Workload) -> Iterator[Round]:
        with start() as server:
            if server.name != BARE_ECHO:
                _first_request(server, workload)
            latest = warm_up = self._timed(server, workload, warming=True)
            if warm_up.is_peer:
                _check_encoded(workload)
            # A JVM that is still getting faster has not yet shown its best.
            for _ in range(_EXTRA_PEER_ROUNDS if server.name in grid.JVM_PEERS else 0):
                earlier, latest = latest, self._timed(server, workload, warming=True)
                if latest.records_per_cpu_second < _STILL_WARMING * earlier.records_per_cpu_second:
                    break
            yield lambda: replace(
                self._timed(server, workload, warming=False), warm_up_peak_mb=warm_up.peak_mb
            )

    def _bare_producer(self, workload: Workload) -> Result:
        """Sends the records of an Avro cell, from a process of its own."""
        cell, topics, options = workload.cell, workload.topics, self._options
        # On Kafka, the padding is as long as Confluent's framing.
        address, padding = (topics.servers, bytes(5)) if cell.broker == "kafka" else (topics.url, b"")
        ready = [(key, padding + avro_payload(cell.shape, value)) for key, value in workload.records]
        arguments = cell.broker, address, workload.topic, ready, options.warm_up_seconds, options.seconds
        before = workload.stored()
        command = [options.python, "-m", "benchmarks.bare_producers"]
        done = subprocess.run(command, input=pickle.dumps(arguments), capture_output=True, cwd=servers.ROOT)
        if done.returncode:
            raise MeasurementError(done.stderr.decode()[-400:])
        warmed, records, cpu_seconds, wall_seconds = json.loads(done.stdout.splitlines()[-1])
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

    def _timed(self, server: Server, workload: Workload, *, warming: bool) -> Result:
        stored_before, spooled = workload.stored(), workload.cell.spooled
        forwarded_before = _forwarded(server) if spooled else 0
        meter.reset_peak(server.pid)
        cpu_before = meter.cpu_seconds(server.pid)
        sent = self._send(server, workload, warming)
        if spooled:
            sent.seconds += _drain(server, forwarded_before + sent.acknowledged)
        cpu_seconds = meter.cpu_seconds(server.pid) - cpu_before
        records = sent.acknowledged if server.name == BARE_ECHO else workload.stored() - stored_before
        if spooled:  # transactions' markers take offsets too
            records = min(records, _forwarded(server) - forwarded_before)
        if records != sent.acknowledged:
            raise MeasurementError(f"{sent.acknowledged} records were acknowledged, and {records} arrived")
        if not cpu_seconds:
            raise MeasurementError(f"process {server.pid} used no CPU, so it is not the one at {server.url}")
        return Result(
            workload.cell,
            server.name,
            records=records,
            records_per_cpu_second=records / cpu_seconds,
            records_per_second=records / sent.seconds,
            cores=cpu_seconds / sent.seconds,
            connections=sent.connections,
            p50_ms=sent.p50_ms,
            p99_ms=sent.p99_ms,
            peak_mb=meter.peak_mb(server.pid),
        )

    def _send(self, server: Server, workload: Workload, warming: bool) -> load.Sent:
        seconds = self._options.warm_up_seconds if warming else self._options.seconds
        match workload.cell.load:
            case "stream":
                return uvloop.run(load.stream(server, workload, seconds))
            case "million":
                return uvloop.run(
                    load.stream(server, workload, _MILLION_SECONDS, 10 ** (5 if warming else 6))
                )
            case "lone":
                return uvloop.run(load.paced(server, workload, seconds, rate=None))
            case "half":
                return uvloop.run(load.paced(server, workload, seconds, self._half_rate(workload.cell)))
        return load.saturate(server, workload, seconds)

    def _half_rate(self, cell: Cell) -> float:
        """In requests a second: half of the fastest peer's top rate or, with none, at most half of ours."""
        full = replace(cell, load="full")
        if peers := [top.records_per_second for top in rivals(self.results, full) if not top.error]:
            return max(peers) / cell.batch / 2
        ours = best(self.results, full, US)
        return min(_RATE_WITHOUT_PEERS, ours.records_per_second / cell.batch / 2 if ours else math.inf)


def _first_request(server: Server, workload: Workload) -> None:
    """Peers answer 200 for some failures, so this also looks in the topic."""
    before = workload.stored()
    reply = uvloop.run(load.one_request(server, workload))
    if workload.cell.spooled:
        _drain(server, workload.cell.batch)
    if workload.stored() - before < workload.cell.batch:
        raise MeasurementError(f"a request's records did not arrive; it was answered: {reply}")


def _forwarded(server: Server) -> int:
    return round(metric(server, "sidecar_spool_forwarded_total"))


def _drain(server: Server, records: int) -> float:
    """Gives the seconds until the spool has forwarded so many in all."""
    began = time.perf_counter()
    while _forwarded(server) < records:
        if time.perf_counter() - began > _DRAIN_SECONDS:
            raise MeasurementError(f"the spool did not drain in {_DRAIN_SECONDS} s")
        time.sleep(0.2)
    return time.perf_counter() - began


def _check_encoded(workload: Workload) -> None:
    """Bento and Connect pass on a value that they failed to encode, and acknowledge it."""
    if workload.cell.format in grid.SCHEMA_FORMATS:
        values = workload.topics.latest_values(workload.topic, _VALUES_CHECKED)
        if not values or not all(value and value[0] == 0 for value in values):
            raise MeasurementError("the topic's values do not start with a schema id")


def _startup(start: Start, workload: Workload) -> Result:
    """From launching the process to the acknowledgement of a record."""
    before = workload.stored()
    with start() as server:
        reply = uvloop.run(load.one_request(server, workload))
        seconds = time.perf_counter() - server.launched_at
        if workload.stored() != before + 1:
            raise MeasurementError(f"the record did not arrive; it was answered: {reply}")
        return Result(workload.cell, server.name, startup_seconds=seconds, peak_mb=meter.peak_mb(server.pid))
