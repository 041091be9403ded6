"""Whether the schema folder can be used, and agrees with the registry."""

import asyncio
import logging

from sidecar import codec
from sidecar.core import Format, Registry, Rules, Schema, SchemaRef
from sidecar.errors import BadSchema, ConfigError, Unavailable
from sidecar.schemas.folder import SchemaFolder, file_name
from sidecar.schemas.text import same_text
from sidecar.tasks import spawn

log = logging.getLogger(__name__)

PATIENCE = 3.0  # seconds; a pod must be able to start in an outage
RETRY_INTERVAL = 5.0


def compile_all(folder: SchemaFolder) -> None:
    for schema in folder:
        try:
            codec.for_format(schema.format).compile_codec(schema, Rules())
        except BadSchema as error:
            if not any(
                schema == to for other in folder for _, to in other.references
            ):  # it may only lend types
                raise ConfigError(f"{file_name(schema)} in the schema folder: {error.message}") from None


async def require_agreement(folder: SchemaFolder, registry: Registry) -> None:
    try:
        found = await asyncio.wait_for(contradictions(folder, registry), PATIENCE)
    except (Unavailable, TimeoutError):
        log.warning("the registry did not answer, so the schema folder is used unchecked until it does")
        spawn(_check_later(folder, registry))
        return
    if found:
        raise ConfigError("; ".join(found.values()))


async def contradictions(folder: SchemaFolder, registry: Registry) -> dict[Schema, str]:
    schemas = list(folder)
    problems = await asyncio.gather(*(_contradiction(schema, registry) for schema in schemas))
    return {
        schema: f"{file_name(schema)} in the schema folder contradicts the registry, where {problem}; "
        "correct the file, or replace it with `sidecar schemas pull`"
        for schema, problem in zip(schemas, problems, strict=True)
        if problem
    }


async def _check_later(folder: SchemaFolder, registry: Registry) -> None:
    while True:
        await asyncio.sleep(RETRY_INTERVAL)
        try:
            found = await contradictions(folder, registry)
        except Unavailable:
            continue
        for schema, problem in found.items():
            folder.drop(schema)
            log.error("%s. It is no longer used.", problem)
        return


async def _contradiction(ours: Schema, registry: Registry) -> str | None:
    theirs = await registry.fetch(SchemaRef(subject=ours.subject, version=ours.version))
    if theirs is None and ours.id is not None:
        # A deleted version still resolves by id, which is all that readers need.
        theirs = await registry.fetch(SchemaRef(id=ours.id))
        if theirs is None:
            return f"there is no id {ours.id}"
        return None if _same(ours, theirs) else f"id {ours.id} is another schema"
    if theirs is None:
        return None
    if ours.id not in (None, theirs.id):
        return f"that version has id {theirs.id}"
    return None if _same(ours, theirs) else "that version is another schema"


def _same(ours: Schema, theirs: Schema) -> bool:
    if ours.format is not theirs.format:
        return False
    if ours.format is Format.AVRO:  # registries rewrite Avro, spelling out names and types their own way
        from sidecar.codec import avro

        return avro.meaning(ours) == avro.meaning(theirs)
    references = dict(theirs.references)
    return same_text(ours.format, ours.text, theirs.text) and all(
        name in references and _same(to, references[name]) for name, to in ours.references
    )
