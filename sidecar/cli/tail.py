import sys
from collections.abc import Generator
from contextlib import closing

import click

from sidecar import app
from sidecar.cli.options import SERVICES, with_settings
from sidecar.cli.terminal import print_bytes, quieten_logs
from sidecar.config import Settings
from sidecar.decoder import Decoder
from sidecar.decoder.lines import Lines
from sidecar.stored import Span, Stored

INTERRUPTED = 130  # the shell's status for Ctrl-C

_FORMAT = click.Choice(["string", "json", "binary"], case_sensitive=False)


@click.command("tail")
@click.argument("topic")
@click.option("-f", "--follow", is_flag=True, help="Go on past the present end, until Ctrl-C.")
@click.option(
    "--from-end", is_flag=True, help="Print only records that arrive from now on. Implies --follow."
)
@click.option("-n", "--count", type=click.IntRange(1), metavar="N", help="Stop after N records.")
@click.option(
    "-p", "--partition", type=click.IntRange(0), metavar="N", multiple=True, help="Only this one; repeatable."
)
@click.option("--offset", type=click.IntRange(0), metavar="N", help="Start at this offset in each partition.")
@click.option("--key-format", type=_FORMAT, help="Read keys as this, with no schema.")
@click.option("--value-format", type=_FORMAT, help="Read values as this, with no schema.")
@with_settings(*SERVICES)
def command(
    settings: Settings,
    topic: str,
    follow: bool,
    from_end: bool,
    count: int | None,
    partition: tuple[int, ...],
    offset: int | None,
    key_format: str | None,
    value_format: str | None,
) -> None:
    """Print a topic's records as JSON lines, decoded.

    Reads from the beginning to the present end. Joins no consumer group and commits nothing.
    """
    if from_end and offset is not None:
        raise click.UsageError("give --from-end or --offset, not both")
    quieten_logs(settings)
    backend = app.open_backend(settings)
    key_format = key_format or backend.key_format
    lines = Lines(
        Decoder(settings.registry, settings.schemas, key_format=key_format, value_format=value_format)
    )
    try:
        span = Span(partition, offset, from_end, follow or from_end)
        with closing(backend.read_topic(topic, span, by_schema=value_format is None)) as read:
            _print(read, lines, count)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)


def _print(batches: Generator[list[Stored], None, None], lines: Lines, count: int | None) -> None:
    left = sys.maxsize if count is None else count
    for batch in batches:
        if not print_bytes(b"".join(map(lines.of, batch[:left]))):
            return
        left -= len(batch)
        if left <= 0:
            break
    if lines.unreadable:
        click.echo(
            f"Unreadable records: {lines.unreadable}. See keyError and valueError in their lines.", err=True
        )
