"""The protocols that callers speak: a request to Batches, and Outcomes or an error to a reply."""

from collections.abc import Callable, Mapping
from typing import Protocol

from msgspec import Struct

from sidecar.core import Batch, Outcome, Reply, ReplyEach
from sidecar.errors import SidecarError


class Call(Struct, gc=False):
    """An HTTP request, as a dialect sees it."""

    params: dict[str, str]  # from the route's path
    query: dict[str, str]
    headers: Mapping[str, str]  # by name in any case
    body: bytes
    require_memory: Callable[[int], None]  # raises unless that many bytes may be spent on reading the body


class Dialect(Protocol):
    def parse(self, call: Call) -> list[Batch]: ...

    def reply(self, outcomes: list[Outcome]) -> Reply:
        """Given an outcome for each batch."""

    @property
    def reply_each(self) -> ReplyEach | None: ...

    def refuse(self, error: SidecarError) -> Reply: ...
