"""Whether the schema folder can be used, and agrees with the registry."""

import asyncio
import logging
from collections import deque
from contextlib import suppress
from random import uniform

from sidecar import codec
from sidecar.core import Registry, Rules, Schema
from sidecar.errors import BadSchema, ConfigError, Unavailable
from sidecar.schemas.agreement import contradiction, drop_if_contradicted
from sidecar.schemas.folder import SchemaFolder, file_name
from sidecar.schemas.lookup import JITTER
from sidecar.schemas.subjects import SubjectDenied
from sidecar.tasks import repeat

log = logging.getLogger(__name__)

PATIENCE = 3.0  # seconds; a pod must be able to start in an outage
RETRY_INTERVAL = 4.0


def compile_all(folder: SchemaFolder) -> None:
    for schema in folder:
        try:
            codec.for_format(schema.format).compile_codec(schema, Rules())
        except BadSchema as error:
            # One that is referred to may only lend its types.
            if not any(schema == to for other in folder for _, to in other.references):
                raise ConfigError(f"{file_name(schema)} in the schema folder: {error.message}") from None


async def require_agreement(folder: SchemaFolder, registry: Registry) -> None:
    try:
        found = await asyncio.wait_for(contradictions(folder, registry), PATIENCE)
    except (Unavailable, TimeoutError):
        log.warning("the registry did not answer, so the schema folder is used unchecked until it does")
        _check_later(folder, registry)
        return
    if found:
        raise ConfigError("; ".join(found.values()))


async def contradictions(folder: SchemaFolder, registry: Registry) -> dict[Schema, str]:
    schemas = list(folder)
    problems = await asyncio.gather(*(contradiction(schema, registry) for schema in schemas))
    return {schema: problem for schema, problem in zip(schemas, problems, strict=True) if problem}


def _check_later(folder: SchemaFolder, registry: Registry) -> None:
    unchecked = deque(folder)

    async def check() -> None:
        with suppress(Unavailable):
            while unchecked:
                unchecked.rotate()  # a schema that keeps failing must not hold up the rest
                with suppress(SubjectDenied):  # asking again would not help
                    await drop_if_contradicted(unchecked[0], folder, registry)
                unchecked.popleft()
            retries.cancel()

    retries = repeat(RETRY_INTERVAL * uniform(1, JITTER), check)
