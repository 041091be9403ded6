"""`sidecar schemas openapi`."""

from contextlib import AsyncExitStack

import click
import msgspec
import uvloop

from sidecar.app import open_backend
from sidecar.backends.kafka.backend import KafkaNames
from sidecar.cli.options import SERVICES, with_settings
from sidecar.config import Settings
from sidecar.config.topic_table import with_topic_table
from sidecar.core import Registry
from sidecar.errors import quote
from sidecar.openapi import general_document
from sidecar.openapi.topics import Topic, checked_names, look_up
from sidecar.openapi.typed import typed_document
from sidecar.openapi.types import dump
from sidecar.schemas.cache import SchemaCache
from sidecar.schemas.folder import load_folder
from sidecar.schemas.registry import RegistryClient
from sidecar.serializers.choice import Chooser
from sidecar.serializers.writers import Writers


@click.command("openapi")
@click.option("--topic", "names", metavar="TOPIC", multiple=True, help="A topic to describe; repeatable.")
@with_settings(*(flag for flag in SERVICES if flag != "kafka"))
def openapi(settings: Settings, names: tuple[str, ...]) -> None:
    """Print what /openapi.json?topic=TOPIC gives, with no server.

    With no --topic, prints the general document.
    """
    if not names:
        return click.echo(msgspec.json.format(dump(general_document())))
    topics = uvloop.run(_look_up(settings, checked_names(names)))
    for topic in topics:
        if topic.unconfigured:
            click.echo(f"Topic {quote(topic.name)} has no schema, so its values are any JSON.", err=True)
    return click.echo(msgspec.json.format(typed_document(topics, settings.limits.max_records)))


async def _look_up(settings: Settings, names: list[str]) -> list[Topic]:
    folder = load_folder(settings.schemas)
    registry: Registry | None = None
    chooser = Chooser
    async with AsyncExitStack() as opened:
        # Pulsar keeps the schemas itself. Kafka is not needed, and need not be named.
        if settings.pulsar.url or settings.pulsar.admin_url:
            backend = open_backend(settings)
            opened.push_async_callback(backend.broker.close)
            settings, registry, chooser = backend.settings, backend.registry, backend.chooser
        else:
            settings = with_topic_table(settings, KafkaNames())
            registry = RegistryClient(settings.registry) if settings.registry.url else None
        if registry is not None:
            opened.push_async_callback(registry.close)
        return await look_up(settings, Writers(settings, SchemaCache(registry, folder), chooser), names)
