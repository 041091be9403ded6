"""One package for each broker. `app.open_backend` picks one, and nothing else knows which."""

from collections.abc import Awaitable, Callable, Generator
from typing import Protocol

from sidecar.config import Settings
from sidecar.core import Broker, Failure, Messages, Receipt, Registry, TopicNames
from sidecar.errors import Cause
from sidecar.serializers.choice import Chooser
from sidecar.stored import Span, Stored

NOT_YET = Failure(Cause.UNAVAILABLE, "not written, and to be sent again")


class Forwarder(Protocol):
    """Writes a spool's shipments exactly once. A topic has one under way at a time.

    A record that is neither written nor NOT_YET is set aside. A SidecarError means: try again later.
    Only the audit reads positions, so without it a receipt need have none.
    """

    transactional: bool  # whether a shipment is written whole or not at all, and may have several batches
    max_records: int  # in a shipment

    async def send(
        self, batches: list[Messages], remember: Callable[[bytes], Awaitable[None]]
    ) -> list[Receipt]:
        """Has a note remembered before any record can be seen. From then on, only `resume` may follow."""

    async def resume(self, batches: list[Messages], note: bytes) -> list[Receipt]:
        """In any process, and any number of times."""

    async def close(self) -> None: ...


class Backend(Protocol):
    """Made from the settings, raising ConfigError for what it cannot do. Connects only when used."""

    settings: Settings  # as this backend reads them
    names: TopicNames
    chooser: type[Chooser]  # its rules for which schema a record is written with
    delivery_timeout: float
    key_format: str | None  # how a reader takes keys, unless told; None goes by their framing
    keeps_schemas: bool  # whether the broker is its own registry

    @property
    def broker(self) -> Broker:
        """Made on first use, on the event loop."""

    @property
    def registry(self) -> Registry | None:
        """Likewise."""

    def forwarder(self, spool_id: str) -> Forwarder:
        """The id is the same in every process that has that spool."""

    def read_topic(self, topic: str, span: Span, *, by_schema: bool) -> Generator[list[Stored], None, None]:
        """Batches of records, in order within each partition."""

    async def greet(self) -> str:
        """For `sidecar check`: signs in, and says who answered."""

    async def require_write_access(self, topic: str) -> None:
        """For `sidecar check`: raises if a write would be refused. Creates no topic and no schema."""
