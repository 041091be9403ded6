"""GET /openapi.json: the general document, or one with the types of the topics that the query names."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import orjson
from aiohttp import web

from sidecar.config import Settings
from sidecar.config.section import MIB
from sidecar.core import Caller, Reply
from sidecar.errors import Cause, Refused, quote, suggest
from sidecar.pipeline.capacity import Reservation
from sidecar.pipeline.produce import Pipeline
from sidecar.web.access import Access
from sidecar.web.router import Target

MAX_WAITING = 4
_MEMORY_PER_TEXT_BYTE = 40  # for the parsed schemas and their types
_MAX_MEMORY = 40 * MIB  # where the limit on a document's types ends the work

# One thread, so that documents take turns and cannot hold up broker and DNS look-ups.
_thread = ThreadPoolExecutor(1, "openapi")
_places = asyncio.Semaphore(MAX_WAITING)


async def openapi(
    settings: Settings,
    pipeline: Pipeline,
    access: Access,
    http: web.BaseRequest,
    target: Target,
    caller: Caller,
) -> Reply:
    from sidecar.openapi.topics import checked_names, look_up

    for name in target.query:
        if name != "topic" and (advice := suggest(name, ["topic"])):
            raise Refused(f"unknown query parameter {quote(name)}", remedy=advice)
    loop = asyncio.get_running_loop()
    if not (names := checked_names(http.query.getall("topic", ()))):
        return Reply(200, await loop.run_in_executor(_thread, _general))
    for name in names:
        access.allow_topic(caller, name)
    for name in names:
        await pipeline.require_topic(name)
    topics = await look_up(settings, pipeline.writers, names)

    def write() -> bytes:
        from sidecar.openapi.typed import typed_document

        return typed_document(topics, settings.limits.max_records)

    if _places.locked():
        raise Refused("too many documents are waiting to be made", Cause.BUSY, remedy="try again shortly")
    reservation = Reservation(pipeline.capacity)
    try:
        async with _places:
            reservation.assign(caller.name, target.route.path)
            memory = _MEMORY_PER_TEXT_BYTE * sum(topic.text_bytes for topic in topics)
            reservation.grow(0, overhead=min(memory, _MAX_MEMORY))
            return Reply(200, await loop.run_in_executor(_thread, write))
    finally:
        reservation.release()


@cache
def _general() -> bytes:
    from sidecar.openapi import general_document

    return orjson.dumps(general_document())
