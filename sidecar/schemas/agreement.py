"""Whether a schema of the folder is what the registry holds under its version and its id."""

import asyncio
import logging

from sidecar.core import Format, Registry, Schema, SchemaRef
from sidecar.errors import Refused
from sidecar.schemas.folder import SchemaFolder, file_name
from sidecar.schemas.subjects import context_of
from sidecar.schemas.text import same_text

log = logging.getLogger(__name__)


async def drop_if_contradicted(schema: Schema, folder: SchemaFolder, registry: Registry) -> bool:
    problem = await contradiction(schema, registry)
    if problem and folder.drop(schema):
        log.error("%s. It is no longer used.", problem)
    return problem is not None


async def contradiction(ours: Schema, registry: Registry) -> str | None:
    try:
        difference = await _difference(ours, registry)
    except Refused as error:
        return f"{file_name(ours)} in the schema folder cannot be used: {error.message}"
    return difference and (
        f"{file_name(ours)} in the schema folder contradicts the registry, where {difference}; "
        "correct the file, or replace it with `sidecar schemas pull`"
    )


async def _difference(ours: Schema, registry: Registry) -> str | None:
    theirs = await registry.fetch(SchemaRef(subject=ours.subject, version=ours.version))
    which = "that version"
    if theirs is None and ours.id is not None:
        # A deleted version still resolves by id, which is all that readers need.
        theirs = await registry.fetch(SchemaRef(subject=context_of(ours.subject) or None, id=ours.id))
        which = f"id {ours.id}"
        if theirs is None:
            return f"there is no {which}"
    if theirs is None:
        return None
    if ours.id not in (None, theirs.id):
        return f"that version has id {theirs.id}"
    return None if await asyncio.to_thread(_same, ours, theirs) else f"{which} is another schema"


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
