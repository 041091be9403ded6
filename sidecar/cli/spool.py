import math
import sqlite3
from collections.abc import Iterator
from contextlib import AsyncExitStack, closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

import click
import msgspec
import uvloop

from sidecar import app
from sidecar.cli.options import SERVICES, with_settings
from sidecar.cli.terminal import print_bytes, quieten_logs
from sidecar.config import Settings
from sidecar.errors import ConfigError
from sidecar.pipeline.audit import Audit
from sidecar.pipeline.capacity import Capacity
from sidecar.pipeline.observers import Observers
from sidecar.pipeline.spool import Spool
from sidecar.state import parcels
from sidecar.state.database import FILE_NAME, connect, scalar, transaction
from sidecar.state.opening import State

_REASONS_SHOWN = 5  # for each topic

_topic_option = click.option(
    "--topic", metavar="TOPIC", help="Only this one, named as `sidecar spool` shows it."
)


@click.group("spool", invoke_without_command=True)
@with_settings("state")
def command(settings: Settings) -> None:
    """Show what waits in the spool and what was set aside, or deal with it.

    Only `drain` needs the folder's sidecar to be stopped.
    """
    context = click.get_current_context()
    if context.invoked_subcommand is None:
        _show(settings)
    elif any(context.params.values()):
        raise click.UsageError(f"put the options after `{context.invoked_subcommand}`")


@command.command("retry")
@_topic_option
@with_settings("state")
def retry(settings: Settings, topic: str | None) -> None:
    """Put records that were set aside at the back of their queue."""
    count = 0
    with _opened(settings) as db, transaction(db):
        for parcel, _, _ in parcels.each_set_aside(db, topic):
            parcels.take_from_aside(db, parcel)
            parcels.add(db, [parcel])
            count += parcel.count
    click.echo(f"{_records(count)} put back in the spool")


@command.command("export")
@_topic_option
@click.option("--delete", is_flag=True, help="Remove them from the spool, once all are printed.")
@with_settings("state")
def export(settings: Settings, topic: str | None, delete: bool) -> None:
    """Print records that were set aside, as JSON lines with their bytes in base64."""
    printed = set()
    with _opened(settings) as db:
        for parcel, cause, reason in parcels.each_set_aside(db, topic):
            if not print_bytes(b"".join(_lines(parcel, cause, reason))):
                raise click.ClickException("the output was closed early, and nothing was removed")
            printed.add((parcel.position, hash(parcel.records)))
        if delete:
            with transaction(db):
                for parcel, _, _ in parcels.each_set_aside(db, topic):
                    if (parcel.position, hash(parcel.records)) in printed:
                        parcels.take_from_aside(db, parcel)


@command.command("drain")
@with_settings("state", *SERVICES)
def drain(settings: Settings) -> None:
    """Forward what a sidecar left in its folder. Exits with 1 if records remain."""
    quieten_logs(settings)
    _folder(settings)
    uvloop.run(_drain(settings))
    if _show(settings):
        raise SystemExit(1)


async def _drain(settings: Settings) -> None:
    backend = app.open_backend(settings)
    async with AsyncExitStack() as parts:
        state = State(settings)
        parts.push_async_callback(state.close)
        await state.open()
        await backend.broker.start()
        parts.push_async_callback(backend.broker.close)
        capacity, observers = Capacity(settings.limits), Observers(backend.names)
        if settings.audit.target != "none":
            observers.others.append(Audit(settings, backend.broker, capacity).record)
        parts.push_async_callback(capacity.drain, backend.delivery_timeout)
        spool = Spool(backend, state, capacity, observers.sent)
        parts.push_async_callback(spool.close)
        await spool.drain(math.inf, patience=backend.delivery_timeout)


def _show(settings: Settings) -> bool:
    """False if it is empty."""
    with _opened(settings) as db:
        totals = parcels.totals(db)
        for total in sorted(totals, key=lambda total: (total.topic, total.place != "waiting")):
            place, topic = total.place, total.topic
            first = scalar(
                db, f"SELECT accepted FROM {place} WHERE topic = ? ORDER BY position LIMIT 1", topic
            )
            click.echo(
                f"{topic}: {_records(total.count)} {place.replace('_', ' ')}, {total.size:,} bytes"
                + (f", the first accepted at {_time(first)}" if first else "")
            )
            if total.problem:
                click.echo(f"  held up: {total.problem}")
            if place == "set_aside":
                query = "SELECT sum(count), reason FROM set_aside WHERE topic = ? GROUP BY 2 ORDER BY 1 DESC"
                for count, reason in db.execute(query, [topic]).fetchmany(_REASONS_SHOWN):
                    click.echo(f"  {count:,}: {reason}")
    if not totals:
        click.echo("the spool is empty")
    return bool(totals)


def _folder(settings: Settings) -> Path:
    if not settings.state:
        raise ConfigError("name the folder, with --state DIR or --config FILE")
    if not Path(settings.state, FILE_NAME).exists():
        raise ConfigError(f"{settings.state} is not a sidecar's state folder: it has no {FILE_NAME}")
    return Path(settings.state)


@contextmanager
def _opened(settings: Settings) -> Iterator[sqlite3.Connection]:
    try:
        with closing(connect(_folder(settings))) as db:
            yield db
    except (OSError, sqlite3.Error) as error:
        raise ConfigError(f"cannot use the state folder {settings.state}: {error}") from None


def _lines(parcel: parcels.Parcel, cause: str, reason: str) -> Iterator[bytes]:
    messages = parcel.messages()
    for index, (key, value) in enumerate(zip(messages.keys, messages.values, strict=True)):
        line = {
            "topic": messages.topic,
            "partition": messages.partitions and messages.partitions[index],
            "timestamp": messages.timestamps and messages.timestamps[index],
            "key": key,
            "value": value,
            "headers": messages.headers[index] if messages.headers else [],
            "accepted": _time(parcel.accepted),
            "cause": cause,
            "reason": reason,
        }
        if messages.value_schema is not None:
            line["schema_version"] = messages.value_schema.version
        yield msgspec.json.encode(line) + b"\n"


def _time(epoch_ms: int) -> str:
    return f"{datetime.fromtimestamp(epoch_ms / 1000, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _records(count: int) -> str:
    return "1 record" if count == 1 else f"{count:,} records"
