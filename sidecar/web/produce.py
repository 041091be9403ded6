"""The handler of every route that takes a whole body of records."""

from collections.abc import Callable
from functools import lru_cache
from hashlib import sha256
from typing import Any

from aiohttp import web
from multidict import istr

from sidecar.config import Limits
from sidecar.core import Batch, Caller, Format, Reply
from sidecar.dialects import Call, Dialect
from sidecar.errors import Refused, SidecarError
from sidecar.pipeline.produce import Pipeline
from sidecar.pipeline.request import IdempotencyKey, Request
from sidecar.web import tracing
from sidecar.web.body import arrived_body, read_body
from sidecar.web.router import Target

IDEMPOTENCY_KEY = istr("Idempotency-Key")  # a plain str is put in lower case at each look-up
MAX_IDEMPOTENCY_KEY_LENGTH = 255
TOPIC_AT_FAULT = web.RequestKey("topic_at_fault", str)  # for the log, where the URL names no topic


async def produce(
    pipeline: Pipeline,
    limits: Limits,
    dialect: Dialect,
    identity: Callable[[Call], object] | None,
    http: web.BaseRequest,
    target: Target,
    caller: Caller,
) -> Reply:
    """`identity` gives what else decides the records, for a dialect that reads the query or the headers."""
    reservation = pipeline.capacity.admit()
    batches = None
    try:
        headers = http.headers
        body = arrived_body(http, limits) or await read_body(http, limits, reservation, caller)
        call = Call(target.params, target.query, headers, body, reservation.require)
        batches = dialect.parse(call)
        request = Request(batches, caller, reservation, dialect.reply, target.options, dialect.reply_each)
        tracing.trace(http, request)
        if (key := headers.get(IDEMPOTENCY_KEY)) is not None and batches:
            request.key = idempotency_key(key, target, batches, body, identity and identity(call))
        del call, body  # so that it is freed once it is encoded, and not held while the broker works
        return await pipeline.produce(request)
    except Exception as error:
        for batch in batches or ():
            pipeline.observers.count_unwritten(batch.topic, error, len(batch.values), target.options.dry_run)
        if batches and isinstance(error, SidecarError):
            topics = batches if error.batch is None else batches[error.batch : error.batch + 1]
            http[TOPIC_AT_FAULT] = ",".join(dict.fromkeys(batch.topic for batch in topics))
        raise
    finally:
        reservation.release()


def idempotency_key(
    text: str, target: Target, batches: list[Batch], body: bytes, more: object = None
) -> IdempotencyKey | None:
    if target.options.dry_run:
        return None
    if not 0 < len(text) <= MAX_IDEMPOTENCY_KEY_LENGTH:
        raise Refused(f"Idempotency-Key must be 1 to {MAX_IDEMPOTENCY_KEY_LENGTH} characters")
    format = batches[0].value_ref.format  # in v2 it comes from the content type
    digest = _hash_of(target.identity, format).copy()
    if more is not None:
        digest.update(ascii(more).encode())
    digest.update(body)
    return IdempotencyKey(text, digest.digest())


@lru_cache(64)
def _hash_of(url: str, format: Format | None) -> Any:
    return sha256(f"{url} {format} ".encode())
