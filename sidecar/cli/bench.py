import asyncio
import json
import math
import re
import signal
import sys
from collections.abc import Awaitable, Mapping
from pathlib import Path
from typing import Any

import aiohttp
import click
import uvloop
from rich.console import Console
from rich.progress import BarColumn, Progress, TimeRemainingColumn
from yarl import URL

from sidecar.bench import client, report
from sidecar.bench.bodies import in_batches, pinned_fields
from sidecar.bench.load import Load
from sidecar.bench.made_up import made_up_records
from sidecar.bench.record_file import read_records
from sidecar.http_client import client_tls

DEFAULT_BATCH = 100
DEFAULT_CONCURRENCY = 8
DEFAULT_CONCURRENCY_AT_A_RATE = 256

_FILE = click.Path(exists=True, dir_okay=False)
_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+) *:[ \t]*([^\x00-\x1f\x7f]*)", re.ASCII)


class _Number(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number: float = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail("expected a number", param, ctx)
        return number


@click.command("bench")
@click.argument("topic")
@click.option("--url", metavar="URL", default="http://127.0.0.1:8082", show_default=True, help="The sidecar.")
@click.option("--file", type=_FILE, help="Records to send: JSON lines, an array or a ProduceRequest.")
@click.option("--values", is_flag=True, help="The file holds bare values, not records.")
@click.option("--seed", default=0, help="Picks the made-up records.")
@click.option(
    "--batch", type=click.IntRange(1, 100_000), metavar="N", help="Records a request.  [default: 100]"
)
@click.option(
    "--concurrency",
    type=click.IntRange(1, 10_000),
    metavar="N",
    help="Requests in flight.  [default: 8, or at most 256 with --rate]",
)
@click.option("--rate", type=_Number(0.1, 1e6), metavar="N", help="Requests a second, answered or not.")
@click.option(
    "--duration",
    type=_Number(0.1, 86_400),
    default=10,
    metavar="SECONDS",
    show_default=True,
    help="How long to send for.",
)
@click.option(
    "--timeout",
    type=_Number(0.1, 3_600),
    default=30,
    metavar="SECONDS",
    show_default=True,
    help="For one request.",
)
@click.option("--token", envvar="SIDECAR_BENCH_TOKEN", show_envvar=True, help="A bearer token.")
@click.option(
    "-H", "--header", "header_lines", multiple=True, metavar="'NAME: VALUE'", help="May be repeated."
)
@click.option("--ca-file", type=_FILE, help="Authorities to trust, as PEM.")
@click.option("--cert-file", type=_FILE, help="A client certificate, as PEM.")
@click.option("--key-file", type=_FILE, help="Its key, if that is in another file.")
@click.option("-k", "--insecure", is_flag=True, help="Do not check the sidecar's certificate.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of the table.")
@click.option(
    "--plot",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Save a .png, .svg or .pdf; needs the plot extra.",
)
def command(
    topic: str,
    url: str,
    file: str | None,
    values: bool,
    seed: int,
    batch: int | None,
    concurrency: int | None,
    rate: float | None,
    duration: float,
    timeout: float,
    token: str | None,
    header_lines: tuple[str, ...],
    ca_file: str | None,
    cert_file: str | None,
    key_file: str | None,
    insecure: bool,
    as_json: bool,
    plot: Path | None,
) -> None:
    """Load-test a running sidecar. Writes real records to TOPIC.

    Consumers will see them, so use a topic that you can throw away. Without --file, records are made up
    from the topic's schemas. The exit status is 1 if any request failed.
    """
    if values and not file:
        raise click.UsageError("--values describes a --file, and none is given")
    if key_file and not cert_file:
        raise click.UsageError("--key-file needs --cert-file")
    if insecure and (ca_file or cert_file):
        raise click.UsageError("--insecure cannot be combined with --ca-file or --cert-file")
    if plot:
        report.check_plot(plot)
    target = client.topic_url(url, topic)
    headers = _headers(header_lines, token)
    tls = False if insecure else client_tls("TLS", ca_file, cert_file, key_file)
    load = Load(
        duration, concurrency or (DEFAULT_CONCURRENCY_AT_A_RATE if rate else DEFAULT_CONCURRENCY), rate
    )

    async def run() -> report.Summary:
        async with client.connect(headers, tls, timeout) as session:
            size, bodies = await _bodies(session, target, file, values, batch, seed)
            await client.rehearse(session, target, bodies[0])
            click.echo(f"Writing real records to {target} for {duration:g} s. Ctrl-C stops early.", err=True)
            await _with_progress(load, size, load.run(session, target, bodies))
        return report.summarize(topic, size, load)

    summary = uvloop.run(run())
    if as_json:
        click.echo(json.dumps(summary, indent=2))
    else:
        report.print_table(summary)
    if plot:
        report.save_plot(summary, plot)
    sys.exit(1 if load.tally.failures else 0)


def _headers(lines: tuple[str, ...], token: str | None) -> dict[str, str]:
    if token:
        lines = (*lines, f"Authorization: Bearer {token.strip().removeprefix('Bearer ')}")
    headers = {}
    for line in lines:
        if not (found := _HEADER.fullmatch(line.strip())):
            # The line is not shown, since it may be a secret.
            raise click.UsageError("a --header must read 'Name: value', and it and --token must be one line")
        headers[found[1].title()] = found[2]
    if "Idempotency-Key" in headers:
        raise click.UsageError("with one Idempotency-Key, repeats would be acknowledged and not written")
    return headers


async def _bodies(
    session: aiohttp.ClientSession, url: URL, file: str | None, values: bool, batch: int | None, seed: int
) -> tuple[int, list[bytes]]:
    """The number of records in each body, and the bodies."""
    fields: Mapping[str, object] | None
    if file is None:
        fields, records = made_up_records(await client.describe(session, url), seed)
    else:
        fields, records = read_records(Path(file), bare_values=values)
        if fields is None:
            fields = pinned_fields(await client.describe(session, url))
        else:
            batch = batch or len(records)
    batch = batch or DEFAULT_BATCH
    return batch, in_batches(fields, records, batch)


async def _with_progress(load: Load, batch: int, running: Awaitable[object]) -> None:
    loop = asyncio.get_running_loop()

    def interrupt() -> None:
        loop.remove_signal_handler(signal.SIGINT)  # a second Ctrl-C does not wait
        load.stop()

    console = Console(stderr=True)
    columns = (BarColumn(), TimeRemainingColumn(), "{task.description}")
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task("", total=load.seconds)
        loop.add_signal_handler(signal.SIGINT, interrupt)
        task = asyncio.ensure_future(running)
        while not task.done():
            await asyncio.wait([task], timeout=0.2)
            counts = f"{load.tally.acknowledged * batch:,} records, {load.tally.failed:,} failed requests"
            progress.update(bar, completed=load.elapsed, description=counts)
        task.result()
