"""Reading a topic back, whatever the broker."""

from msgspec import Struct

from sidecar.core import Headers, Schema


class Span(Struct, frozen=True):
    """Which of a topic's records to read."""

    partitions: tuple[int, ...] = ()  # none means all
    offset: int | None = None  # where to start in each partition; None is the beginning
    from_end: bool = False
    follow: bool = False  # go on past the present end


class Stored(Struct, gc=False):
    """A record as the broker holds it."""

    topic: str
    partition: int
    offset: int | None
    timestamp: int | None  # epoch milliseconds
    key: bytes | None
    value: bytes | None
    headers: Headers
    # Only from a broker that keeps these beside the payload, as Pulsar does.
    message_id: str | None = None
    value_schema: Schema | None = None
