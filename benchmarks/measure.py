"""Measures each cell: every server in turn, warmed up, with a check that its records arrived."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial

import aiohttp
import click
import uvloop
from confluent_kafka import KafkaException

from benchmarks import grid, load, meter, servers
from benchmarks.bare_producers import measure_bare_producer
from benchmarks.grid import Cell
from benchmarks.results import BARE_ECHO, BARE_PRODUCER, US, MeasurementError, Result
from benchmarks.servers import Server
from benchmarks.services import Services
from benchmarks.workload import Workload, prepare
from tests.services.process import ServiceError

_FAILURES = (MeasurementError, ServiceError, KafkaException, aiohttp.ClientError, OSError)
_STARTS = 3
_PEER_WARM_UP_CELLS = 6
_EXTRA_PEER_ROUNDS = 3
_STILL_WARMING = 1.15  # one round's records per CPU-second over the round before
_MILLION_SECONDS = 120
_RATE_WITHOUT_PEERS = 2000  # requests a second that the paced generator makes with ease


@dataclass(frozen=True)
class Options:
    seconds: int
    warm_up_seconds: int
    peer_warm_up_seconds: int
    repeat: int
    seed: int
    variables: dict[str, str]
    peers: list[Server]
    peer_commands: dict[str, str]


class Run:
    def __init__(self, options: Options, services: Services) -> None:
        self.results: list[Result] = []
        self._options = options
        self._services = services

    def warm_up_peers(self, cells: list[Cell]) -> None:
        """A JVM compiles what it runs, so the time is shared among the first cells that it will meet."""
        seconds = self._options.peer_warm_up_seconds
        for peer in self._options.peers:
            mix = [cell for cell in cells if cell.suits(peer.name) and cell.load != "startup"]
            mix = mix[: min(seconds, _PEER_WARM_UP_CELLS)]
            for cell in mix:
                click.echo(f"warming up {peer.name} at {peer.url} on {cell.name}", err=True)
                workload = prepare(cell, self._services, self._options.seed)
                share = math.ceil(seconds / len(mix))
                try:
                    uvloop.run(load.one_request(peer, workload))
                    if cell.streams:
                        uvloop.run(load.stream(peer, workload, share))
                    else:
                        load.saturate(peer, workload, share)
                except _FAILURES as error:
                    click.echo(f"  failed: {error}", err=True)

    def measure(self, cell: Cell) -> Iterator[Result]:
        workload = prepare(cell, self._services, self._options.seed)
        for name, url, measure in self._contenders(workload):
            try:
                result = measure()
            except _FAILURES as error:
                result = Result(cell, name, error=str(error) or type(error).__name__)
            result.url = url
            self.results.append(result)
            yield result

    def _contenders(self, workload: Workload) -> Iterator[tuple[str, str | None, Callable[[], Result]]]:
        cell, options = workload.cell, self._options
        start_us = partial(servers.sidecar, workload, options.variables)
        if cell.load == "startup":
            yield US, None, partial(_startup, start_us, workload)
            for kind, command in options.peer_commands.items():
                if cell.suits(kind):
                    start_peer = partial(servers.new_peer, kind, command, workload)
                    yield kind, None, partial(_startup, start_peer, workload)
            return
        yield US, None, partial(self._new_under_load, start_us, workload)
        for peer in options.peers:
            if cell.suits(peer.name):
                yield peer.name, peer.url, partial(self._under_load, peer, workload)
        if cell in (grid.BASE, grid.PULSAR):
            bare = partial(measure_bare_producer, workload, options.warm_up_seconds, options.seconds)
            yield BARE_PRODUCER, None, lambda: _median([bare() for _ in range(options.repeat)])
        if cell == grid.SINGLE:
            yield BARE_ECHO, None, partial(self._new_under_load, servers.echo, workload)

    def _new_under_load(
        self, start: Callable[[], AbstractContextManager[Server]], workload: Workload
    ) -> Result:
        with start() as server:
            return self._under_load(server, workload)

    def _under_load(self, server: Server, workload: Workload) -> Result:
        if server.name != BARE_ECHO:
            _first_request(server, workload)
        warm_up = self._timed(server, workload, warming=True)
        measure = partial(self._timed, server, workload, warming=False)
        earlier, result = warm_up, measure()
        # A JVM that is still getting faster has not yet shown its best.
        for _ in range(_EXTRA_PEER_ROUNDS if result.is_peer else 0):
            if result.records_per_cpu_second > _STILL_WARMING * earlier.records_per_cpu_second:
                earlier, result = result, measure()
        result = _median([result, *(measure() for _ in range(self._options.repeat - 1))])
        result.warm_up_peak_mb = warm_up.peak_mb
        return result

    def _timed(self, server: Server, workload: Workload, *, warming: bool) -> Result:
        stored_before = workload.stored()
        meter.reset_peak(server.pid)
        cpu_before = meter.cpu_seconds(server.pid)
        sent = self._send(server, workload, warming)
        cpu_seconds = meter.cpu_seconds(server.pid) - cpu_before
        records = sent.acknowledged if server.name == BARE_ECHO else workload.stored() - stored_before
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
        """In requests a second: half of the better peer's top rate or, with no peer, at most half of ours."""
        tops = [r for r in self.results if r.cell in grid.top_rate_cells(cell) and not r.error]
        if peers := [top.records_per_second for top in tops if top.is_peer]:
            return max(peers) / cell.batch / 2
        ours = [top.records_per_second / cell.batch / 2 for top in tops if top.server == US]
        return min([_RATE_WITHOUT_PEERS, *ours])


def _first_request(server: Server, workload: Workload) -> None:
    """Peers answer 200 for some failures, so this also looks in the topic."""
    before = workload.stored()
    reply = uvloop.run(load.one_request(server, workload))
    if workload.stored() - before < workload.cell.batch:
        raise MeasurementError(f"a request's records did not arrive; it was answered: {reply}")


def _startup(start: Callable[[], AbstractContextManager[Server]], workload: Workload) -> Result:
    """From launching the process to the acknowledgement of a record."""

    def once() -> Result:
        before = workload.stored()
        with start() as server:
            reply = uvloop.run(load.one_request(server, workload))
            seconds = time.perf_counter() - server.launched_at
            if workload.stored() != before + 1:
                raise MeasurementError(f"the record did not arrive; it was answered: {reply}")
            return Result(
                workload.cell, server.name, startup_seconds=seconds, peak_mb=meter.peak_mb(server.pid)
            )

    return _median([once() for _ in range(_STARTS)])


def _median(results: list[Result]) -> Result:
    return sorted(results, key=lambda result: result.score)[(len(results) - 1) // 2]
