"""Reading a topic's messages with readers, which leave no subscription behind."""

import asyncio
from collections.abc import Generator
from contextlib import suppress
from time import monotonic
from typing import Any

from msgspec import Struct

from sidecar import framing
from sidecar.backends.interrupts import interrupt_deferred
from sidecar.backends.pulsar.broker import PulsarBroker
from sidecar.backends.pulsar.client import native
from sidecar.backends.pulsar.metadata import TRUSTED_FOR, Topic
from sidecar.backends.pulsar.names import TopicName, parse_topic
from sidecar.config.pulsar import PulsarSettings
from sidecar.core import Format, Headers, Schema, SchemaRef
from sidecar.errors import BadSchema, Cause, Refused, Unavailable, quote
from sidecar.stored import Span, Stored

STALL_TIMEOUT_MS = 20_000  # without progress, before the end is given up on
_BATCH_RECORDS = 500
_BATCH_WAIT = 0.05
_AS_BYTES = Schema(Format.BINARY, "")
_PREFIXES = framing.CONFLUENT_MAGIC, framing.SINGLE_OBJECT_MAGIC


class _Entry(Struct, order=True, rename="camel"):
    ledger_id: int
    entry_id: int


def read_topic(
    settings: PulsarSettings, topic: str, span: Span, *, by_schema: bool
) -> Generator[list[Stored], None, None]:
    """Batches of records, in order within each partition."""
    name = parse_topic(topic)
    if span.offset is not None:
        raise Refused("Pulsar has message ids and no offsets, so leave out --offset")
    if name.domain != "persistent" and not span.follow:
        raise Refused(f"{quote(name.full, 200)} keeps nothing; give --follow to see messages as they pass")
    with asyncio.Runner() as runner:
        broker = PulsarBroker(settings)
        try:
            runner.run(broker.start())
            reading = _Reading(runner, broker, name, span, by_schema)
            yield from reading.follow() if span.follow else reading.to_the_end()
        except native.PulsarException as error:
            raise Unavailable(f"Pulsar stopped answering before the end of the topic ({error})") from None
        except Refused as error:
            if error.cause is Cause.FORBIDDEN:
                raise error.but(remedy="its role needs the consume permission there") from None
            raise
        finally:
            runner.run(broker.close())


class _Reading:
    def __init__(
        self, runner: asyncio.Runner, broker: PulsarBroker, name: TopicName, span: Span, by_schema: bool
    ) -> None:
        self._run = runner.run
        self._broker = broker
        self._by_schema = by_schema
        self._topic: Topic = self._run(broker.find_topic(name))
        self._schemas: dict[int, Schema] = {}
        self._start = native.MessageId.latest if span.from_end else native.MessageId.earliest
        self._named = sorted({*span.partitions, *(() if name.partition is None else [name.partition])})
        if self._named and self._named[-1] >= self._topic.partitions:
            raise Refused(
                f"topic {quote(name.full, 200)} has partitions 0 to {self._topic.partitions - 1}, "
                f"not {self._named[-1]}",
                Cause.UNKNOWN_PARTITION,
            )

    def to_the_end(self) -> Generator[list[Stored], None, None]:
        ends = {partition: self._end_of(partition) for partition in self._partitions()}
        for partition, end in ends.items():
            reader = self._open(partition, self._start)
            batch: list[Stored] = []
            while reader.has_message_available():
                message = reader.read_next(STALL_TIMEOUT_MS)
                if end and _Entry((id := message.message_id()).ledger_id(), id.entry_id()) > end:
                    break
                batch.append(self._stored(partition, message))
                if len(batch) == _BATCH_RECORDS:
                    yield batch
                    batch = []
            reader.close()
            yield batch

    def follow(self) -> Generator[list[Stored], None, None]:
        readers = {partition: self._open(partition, self._start) for partition in self._partitions()}
        refreshed_at = monotonic()
        while True:
            batch: list[Stored] = []
            for partition, reader in readers.items():
                with suppress(native.Timeout):
                    for _ in range(_BATCH_RECORDS):
                        batch.append(self._stored(partition, reader.read_next(0)))
            if batch:
                yield batch
            with interrupt_deferred():
                self._run(asyncio.sleep(0 if batch else _BATCH_WAIT))  # in which credentials are renewed
            if monotonic() - refreshed_at > TRUSTED_FOR:
                with suppress(Unavailable):  # a follower waits out an outage
                    self._topic = self._run(self._broker.metadata.find_afresh(self._topic.name))
                    for partition in set(self._partitions()).difference(readers):
                        readers[partition] = self._open(partition, native.MessageId.earliest)
                refreshed_at = monotonic()

    def _partitions(self) -> list[int]:
        return self._named or list(range(self._topic.partitions))

    def _open(self, partition: int, start: Any) -> Any:
        return self._run(self._broker.client.open_reader(self._topic.partition_name(partition), start))

    def _end_of(self, partition: int) -> _Entry | None:
        path = f"persistent/{self._topic.name.path}{self._topic.partition_suffix(partition)}/lastMessageId"
        return self._run(self._broker.admin.get(path, _Entry))

    def _stored(self, partition: int, message: Any) -> Stored:
        id = message.message_id()
        in_id = partition if self._topic.partitioned else -1
        value = None if message.has_null_value() else message.data()
        return Stored(
            self._topic.name.full,
            partition,
            None,
            message.event_timestamp() or message.publish_timestamp(),
            _key(message),
            value,
            _headers(message),
            f"{id.ledger_id()}:{id.entry_id()}:{in_id}:{id.batch_index()}",
            self._schema(message.int_schema_version(), value or b"") if self._by_schema else None,
        )

    def _schema(self, version: int, value: bytes) -> Schema | None:
        if version < 0:
            return _AS_BYTES if value.startswith(_PREFIXES) else None  # Pulsar's payloads have no prefix
        if version not in self._schemas:
            self._schemas[version] = _AS_BYTES  # if it was deleted, or is of a type that we do not read
            with suppress(BadSchema):
                ref = SchemaRef(subject=self._topic.name.full, version=version)
                self._schemas[version] = self._run(self._broker.schemas.fetch(ref)) or _AS_BYTES
        return self._schemas[version]


def _key(message: Any) -> bytes | None:
    """The client does not tell an empty key from none."""
    try:
        return str(message.partition_key()).encode() or None
    except UnicodeDecodeError as error:
        return error.object


def _headers(message: Any) -> Headers:
    try:
        return [(name, text.encode()) for name, text in message.properties().items()]
    except UnicodeDecodeError as error:  # the client then gives only what it could not read
        return [("(not UTF-8)", error.object)]
