"""One package for each broker. `app.open_backend` picks one, and nothing else knows which."""

from collections.abc import Generator
from typing import Protocol

from sidecar.config import Settings
from sidecar.core import Broker, Registry, TopicNames
from sidecar.serializers.choice import Chooser
from sidecar.stored import Span, Stored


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

    def read_topic(self, topic: str, span: Span, *, by_schema: bool) -> Generator[list[Stored], None, None]:
        """Batches of records, in order within each partition."""

    async def greet(self) -> str:
        """For `sidecar check`: signs in, and says who answered."""

    async def require_write_access(self, topic: str) -> None:
        """For `sidecar check`: raises if a write would be refused. Creates no topic and no schema."""
