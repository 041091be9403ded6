"""What the pipeline is asked to do."""

from collections.abc import Awaitable, Callable

from msgspec import Struct

from sidecar.core import Batch, Caller, Headers, Outcome, Reply
from sidecar.pipeline.capacity import Reservation


class Options(Struct, frozen=True, gc=False):
    dry_run: bool = False
    atomic: bool = False
    detached: bool = False  # answer once the records are queued
    independent: bool = False  # fail records one by one, where the default refuses the whole request


PLAIN = Options()
INDEPENDENT = Options(independent=True)


class IdempotencyKey(Struct, frozen=True, gc=False):
    text: str
    digest: bytes  # of all that a retry must repeat


class Request(Struct, gc=False):
    batches: list[Batch]
    caller: Caller
    reservation: Reservation  # holds the body; the pipeline adds the records
    reply: Callable[[list[Outcome]], Reply]  # given an outcome for each batch
    options: Options = PLAIN
    trace: Headers | None = None  # for each record that has no trace context of its own
    key: IdempotencyKey | None = None
    turn: Callable[[], Awaitable[None]] | None = None  # awaited between encoding and sending
