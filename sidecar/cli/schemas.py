import asyncio
from pathlib import Path

import click
import uvloop

from sidecar.cli.options import with_settings
from sidecar.cli.schemas_openapi import openapi
from sidecar.config import Settings
from sidecar.core import Schema, SchemaRef
from sidecar.errors import ConfigError, Refused, quote, suggest
from sidecar.schemas.folder import SchemaFolder, load_folder, save_schemas
from sidecar.schemas.registry import RegistryClient
from sidecar.serializers.compiled import folder_meanings
from sidecar.serializers.folder_check import compile_all

CONCURRENT_SUBJECTS = 8
PATIENCE = 120.0  # seconds that a call waits for a registry that is throttling us


@click.group("schemas")
def command() -> None:
    """Fill a schema folder from the registry, or describe topics in OpenAPI."""


command.add_command(openapi)


@command.command("pull")
@click.argument("subjects", nargs=-1, metavar="[SUBJECT]...")
@click.option("--topic", "topics", metavar="TOPIC", multiple=True, help="This topic's subjects; repeatable.")
@click.option("--latest", is_flag=True, help="Only each subject's latest version.")
@with_settings("registry", "schemas")
def pull(settings: Settings, subjects: tuple[str, ...], topics: tuple[str, ...], latest: bool) -> None:
    """Save subjects, with their references, into the schema folder.

    With no SUBJECT or --topic, saves every subject.
    """
    if not settings.registry.url:
        raise ConfigError("no registry is named: give --registry URL")
    if not settings.schemas:
        raise ConfigError("no folder is named: give --schemas DIR")
    pulled = SchemaFolder(uvloop.run(_fetch(settings, subjects, topics, latest)))
    try:
        compile_all(pulled)
        folder_meanings(pulled)
    except ConfigError as error:
        raise ConfigError(
            f"nothing was saved, because the sidecar would not start on these schemas: {error}. "
            "To leave one out, name the subjects that you need, or give --latest"
        ) from None
    folder = Path(settings.schemas)
    schemas = sorted(pulled, key=lambda schema: (schema.subject, schema.version))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file in save_schemas(folder, schemas):
            click.echo(file)
    except OSError as error:
        raise ConfigError(f"cannot write {error.filename or folder}: {error.strerror}") from None
    click.echo(f"Schemas saved in {folder}: {len(schemas)}.", err=True)
    folder_meanings(load_folder(folder))  # they may clash with files that were there before


async def _fetch(
    settings: Settings, subjects: tuple[str, ...], topics: tuple[str, ...], latest: bool
) -> list[Schema]:
    registry = RegistryClient(settings.registry, patience=PATIENCE)
    turns = asyncio.Semaphore(CONCURRENT_SUBJECTS)

    async def versions_of(subject: str) -> list[Schema]:
        async with turns:
            try:
                versions = [None] if latest else await registry.versions(subject)
                found = [await registry.fetch(SchemaRef(subject=subject, version=each)) for each in versions]
            except Refused as error:
                raise Refused(f"subject {quote(subject)}: {error.message}") from None
            if not any(found) and subject in subjects:
                nearest = suggest(subject, await registry.subjects())
                raise Refused(f"the registry has no subject {quote(subject)}", remedy=nearest)
            return list(filter(None, found))

    try:
        wanted = list(subjects)
        if topics or not subjects:
            known = await registry.subjects()
            wanted += [each for topic in topics for each in _subjects_of(settings, topic, known)] or known
        async with asyncio.TaskGroup() as group:
            fetches = [group.create_task(versions_of(subject)) for subject in dict.fromkeys(wanted)]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    finally:
        await registry.close()
    by_version = {
        (each.subject, each.version): each
        for fetch in fetches
        for schema in fetch.result()
        for each in (schema, *(to for _, to in schema.dependencies()))
    }
    return list(by_version.values())


def _subjects_of(settings: Settings, topic: str, known: list[str]) -> list[str]:
    own = settings.topic(topic)
    if "topic_record_name" in (own.key_subject_strategy, own.value_subject_strategy):
        # A record's name has no dash, so `orders-eu-value` is another topic's.
        found = [subject for subject in known if subject.rpartition("-")[0] == topic]
    else:
        found = [subject for subject in known if subject in (f"{topic}-key", f"{topic}-value")]
    if not found:
        raise Refused(
            f"the registry has no subject for topic {quote(topic)}", remedy=suggest(f"{topic}-value", known)
        )
    return found
