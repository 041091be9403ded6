"""The handler of every route that takes a whole body of records."""

from functools import partial
from hashlib import sha256

from aiohttp import web

from sidecar.config import Settings
from sidecar.core import Batch, Dialect, Failure, Messages, Outcome, Receipt, Reply
from sidecar.errors import Cause, Refused, SidecarError
from sidecar.pipeline.capacity import Claim
from sidecar.pipeline.idempotency import Idempotency
from sidecar.pipeline.produce import Pipeline
from sidecar.web.access import Access, Caller
from sidecar.web.body import read_body
from sidecar.web.router import Target
from sidecar.web.tracing import carry_trace

MAX_IDEMPOTENCY_KEY_LENGTH = 255


class Producing:
    def __init__(self, settings: Settings, pipeline: Pipeline, access: Access) -> None:
        self._limits = settings.limits
        self._pipeline = pipeline
        self._access = access
        self._idempotency = Idempotency(settings.idempotency)

    async def handle(
        self,
        dialect: Dialect,
        request: web.BaseRequest,
        target: Target,
        caller: Caller,
        body: bytes | None = None,
    ) -> Reply:
        claim = self._pipeline.capacity.admit()
        try:
            headers = request.headers
            if body is None:
                body = await read_body(request, self._limits, claim)
            else:
                claim.grow(len(body))
            batches = dialect.parse(target.params, headers.get("Content-Type", ""), body)
            self._access.allow_batches(caller, batches)
            if "traceparent" in headers:
                carry_trace(headers, batches)
            key = None if "dryRun" in target.switches else headers.get("Idempotency-Key")
            digest = b"" if key is None else _digest(target, batches, body)
            del body  # so that it is freed once it is encoded, and not held while the broker works
            try:
                if key is None:
                    return dialect.reply(await self._produce(batches, target.switches, claim, None))
                attempt = partial(self._attempt, dialect, batches, target.switches, claim)
                return await self._idempotency.run(_scoped(key, caller), digest, attempt)
            except SidecarError as error:
                if error.cause not in (Cause.UNAVAILABLE, Cause.BROKER_AUTHENTICATION):
                    raise
                failure = Failure(error.cause, error.message)
                return dialect.reply(
                    [
                        Outcome(Messages(b.topic, [], []), Receipt.failed(len(b.values), failure))
                        for b in batches
                    ]
                )
        finally:
            claim.release()

    async def _attempt(
        self,
        dialect: Dialect,
        batches: list[Batch],
        switches: frozenset[str],
        claim: Claim,
        earlier: list[Receipt] | None,
    ) -> tuple[Reply, list[Receipt]]:
        outcomes = await self._produce(batches, switches, claim, earlier)
        return dialect.reply(outcomes), [outcome.receipt for outcome in outcomes if outcome.receipt]

    async def _produce(
        self, batches: list[Batch], switches: frozenset[str], claim: Claim, earlier: list[Receipt] | None
    ) -> list[Outcome]:
        pipeline = self._pipeline
        prepared = await pipeline.prepare(batches, claim, dry_run="dryRun" in switches)
        if earlier is not None:
            return await pipeline.resend_failed(prepared, earlier)
        if "dryRun" in switches:
            return await pipeline.dry_run(prepared)
        if "async" in switches:
            return [await pipeline.send_detached(prepared[0], claim)]
        return await pipeline.send_all(prepared, atomic="atomic" in switches)


def _scoped(key: str, caller: Caller) -> tuple[str, str]:
    if not 0 < len(key) <= MAX_IDEMPOTENCY_KEY_LENGTH:
        raise Refused(f"Idempotency-Key must be 1 to {MAX_IDEMPOTENCY_KEY_LENGTH} characters")
    return caller.name, key


def _digest(target: Target, batches: list[Batch], body: bytes) -> bytes:
    format = batches[0].value_ref.format  # in v2 it comes from the content type
    digest = sha256(repr((target.route.path, target.params, sorted(target.switches), format)).encode())
    digest.update(body)
    return digest.digest()
