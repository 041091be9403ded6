"""The ways to load a server. Each raises MeasurementError if any request fails."""

import asyncio
import json
import signal
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import aiohttp
from yarl import URL

from benchmarks.results import MeasurementError
from benchmarks.servers import Server
from benchmarks.workload import Workload
from sidecar.bench.client import connect
from sidecar.bench.load import Load
from sidecar.http_client import client_tls

_TIMEOUT_SECONDS = 30


@dataclass
class Sent:
    acknowledged: int  # records
    seconds: float
    connections: int | None = None
    p50_ms: float | None = None
    p99_ms: float | None = None


async def one_request(server: Server, workload: Workload) -> str:
    """Returns the reply's text."""
    async with (
        _session(server, workload, _TIMEOUT_SECONDS) as session,
        session.post(server.url + workload.paths[0], data=workload.bodies[0]) as reply,
    ):
        text = (await reply.text())[:400]
    if not reply.ok:
        raise MeasurementError(f"answered {reply.status}: {text}")
    return text


def saturate(server: Server, workload: Workload, seconds: int) -> Sent:
    """With wrk, because a generator in Python would take a core from the server and the broker."""
    connections, batch = workload.connections, workload.cell.batch
    with tempfile.NamedTemporaryFile(prefix="bench-") as bodies:
        for path, body in zip(workload.paths, workload.bodies, strict=True):
            bodies.write(b"%d %b\n%b" % (len(body), path.encode(), body))
        bodies.flush()
        command = [
            *(
                "wrk",
                "-t1",
                f"-c{connections}",
                f"-d{seconds + _TIMEOUT_SECONDS}s",
                f"--timeout={_TIMEOUT_SECONDS}s",
            ),
            *(f"--header={name}: {value}" for name, value in _headers(server, workload).items()),
            *("-s", Path(__file__).with_name("wrk.lua"), server.url),
            *("--", bodies.name, str(seconds), str(connections)),
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as wrk:
            drained = "drained\n" in wrk.stdout
            wrk.send_signal(signal.SIGINT)
            printed, complaint = wrk.stdout.read(), wrk.stderr.read()
    if not drained or wrk.returncode:
        raise MeasurementError(complaint.strip() or f"requests went unanswered for {_TIMEOUT_SECONDS} s")
    found = json.loads(printed.splitlines()[-1])
    if found["refused"] or found["broken"]:
        raise MeasurementError(
            "{answered} requests were answered, {refused} with an error status; "
            "{broken} more timed out or lost their connection".format(**found)
        )
    return Sent(
        found["answered"] * batch,
        found["microseconds"] / 1e6,
        connections,
        found["p50"] / 1000,
        found["p99"] / 1000,
    )


async def paced(server: Server, workload: Workload, seconds: float, rate: float | None) -> Sent:
    """A fixed rate of requests, with latency counted from the schedule; with no rate, one lone caller."""
    load = Load(seconds, 1 if rate is None else workload.connections, rate)
    async with _session(server, workload, _TIMEOUT_SECONDS) as session:
        tally = await load.run(session, URL(server.url + workload.paths[0]), workload.bodies)
    for status, failure in tally.failures.items():
        raise MeasurementError(f"{failure.requests} requests failed ({status}): {failure.first_error}")
    return Sent(
        tally.acknowledged * workload.cell.batch,
        tally.seconds,
        load.concurrency,
        p50_ms=tally.latencies.percentile_ms(50),
        p99_ms=tally.latencies.percentile_ms(99),
    )


async def stream(server: Server, workload: Workload, seconds: float, max_records: int | None = None) -> Sent:
    """One request whose body goes on until the time or the count is reached, while its reports are read."""
    started = time.perf_counter()
    sent = acknowledged = 0

    async def chunks() -> AsyncIterator[bytes]:
        nonlocal sent
        for body in cycle(workload.bodies):
            if time.perf_counter() - started > seconds or (max_records and sent >= max_records):
                return
            sent += workload.cell.batch
            yield body
            await asyncio.sleep(0)  # lets the reports be read

    async with (
        _session(server, workload, seconds + _TIMEOUT_SECONDS) as session,
        session.post(server.url + workload.paths[0], data=chunks()) as reply,
    ):
        unfinished = b""
        async for received in reply.content.iter_any():
            reports, _, unfinished = (unfinished + received).rpartition(b"\n")
            acknowledged += reports.count(b'"error_code":%d' % (202 if workload.cell.spooled else 200))
    if acknowledged != sent:
        raise MeasurementError(f"answered {reply.status}, and acknowledged {acknowledged} of {sent} records")
    return Sent(acknowledged, time.perf_counter() - started, connections=1)


def _headers(server: Server, workload: Workload) -> dict[str, str]:
    return workload.headers | server.headers


def _session(server: Server, workload: Workload, timeout: float) -> aiohttp.ClientSession:
    return connect(_headers(server, workload), client_tls("tls", server.ca_file, None, None), timeout)
