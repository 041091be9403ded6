"""From a Batch to Messages: every record is encoded and checked before any is sent."""

import asyncio
import re
from bisect import bisect_right
from itertools import accumulate, chain

from msgspec import Raw

from sidecar import metrics
from sidecar.config import Settings
from sidecar.core import ABSENT, NULL, Batch, Broker, Headers, Messages, Side
from sidecar.errors import Cause, InvalidValue, Refused, RefusedRecord
from sidecar.serializers.writers import Question, Writer, Writers

# Other requests get a turn between slices.
SLICE_RECORDS = 500
SLICE_BYTES = 512 * 1024
GROWTH_LIMIT = 2  # times max_body_bytes: defaults and embedded schemas make records larger than their JSON

_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"')
_flatten = chain.from_iterable


class Encoder:
    def __init__(self, settings: Settings, writers: Writers, broker: Broker) -> None:
        self._settings = settings
        self._writers = writers
        self._broker = broker
        self._max_size = GROWTH_LIMIT * settings.limits.max_body_bytes

    async def encode(
        self,
        batch: Batch,
        *,
        dry_run: bool = False,
        register: bool = False,
        chosen: dict[Question, Writer] | None = None,
    ) -> Messages:
        """`chosen` keeps the choices made for one request's batches, so that each is looked up once."""
        if ABSENT in batch.values:
            self._settle_absent_values(batch)
        messages = Messages(batch.topic, [], [], batch.partitions, batch.headers, batch.timestamps)
        value_writer = await self._encode_side(
            batch, "value", batch.values, messages, messages.values, register, chosen
        )
        key_writer = await self._encode_side(
            batch, "key", batch.keys, messages, messages.keys, register, chosen
        )
        if not dry_run and (
            (value_writer and value_writer.unregistered) or (key_writer and key_writer.unregistered)
        ):
            # A new version changes latest for everyone, so it waits until the request is known to be good.
            await self._broker.check(messages)
            return await self.encode(batch, register=True)
        if value_writer is not None:
            messages.value_schema = value_writer.schema
            if value_writer.header:
                _add_header(messages, value_writer.header, messages.values)
        if key_writer is not None:
            messages.key_schema = key_writer.schema
            if key_writer.header:
                _add_header(messages, key_writer.header, messages.keys)
        if messages.headers is not None:
            known = batch.headers_size if messages.headers is batch.headers else None
            messages.size += known or _headers_size(messages.headers)
            if messages.size > self._max_size:
                raise self._too_large()
        return messages

    def _settle_absent_values(self, batch: Batch) -> None:
        if self._settings.topic(batch.topic).absent_value == "refuse":
            raise RefusedRecord(
                batch.values.index(ABSENT),
                'there is no "value"; send "value": null for a tombstone, '
                f"or set topics.{batch.topic}.absent_value: tombstone",
                Cause.BAD_REQUEST,
            )
        batch.values = [NULL if value == ABSENT else value for value in batch.values]

    async def _encode_side(
        self,
        batch: Batch,
        side: Side,
        items: list[Raw],
        messages: Messages,
        encoded: list[bytes | None],
        register: bool,
        chosen: dict[Question, Writer] | None,
    ) -> Writer | None:
        count = len(items)
        ref = batch.key_ref if side == "key" else batch.value_ref
        if items[0] == NULL and not ref.pinned and items.count(NULL) == count:
            encoded += [None] * count
            return None
        question: Question = batch.topic, side, ref, batch.bytes_encoding, batch.default_bytes_encoding
        if writer := self._writers.recent.get(question) or (chosen.get(question) if chosen else None):
            metrics.cache_lookups["hit",] += 1
        else:
            # A mistyped topic has no schema either, and must not make us ask and watch for one.
            await self._broker.require_topic(batch.topic)
            writer = await self._writers.choose(question, register=register)
        start = size = 0
        while True:
            end = start + SLICE_RECORDS
            if batch.size > SLICE_BYTES:
                end = _end_of_slice(items, start)
                if side == "key" or writer.schema:  # a schemaless value is never built in memory
                    self._refuse_if_sprawling(items[start], start, side)
            try:
                piece = writer.codec.encode(items[start:end], writer.prefix)
            except InvalidValue as misfit:
                fresh = await self._writers.choose(question, fresh=True) if writer.aged else writer
                if fresh.schema == writer.schema:
                    raise misfit.in_record(start + misfit.index, side) from None
                writer, start, size = fresh, 0, 0
                encoded.clear()
                continue
            encoded += piece
            size += sum(map(len, filter(None, piece)))
            if size > self._max_size:
                raise self._too_large()
            start = end
            if start >= count:
                messages.size += size
                if chosen is not None and not writer.unregistered:
                    chosen[question] = writer
                return writer
            await asyncio.sleep(0)

    def _refuse_if_sprawling(self, item: Raw, index: int, side: Side) -> None:
        """An element takes two bytes to send and up to two hundred once parsed."""
        limit = self._settings.limits.max_elements
        if len(item) > limit and _elements(bytes(item)) > limit and _elements(_STRING.sub(b"", item)) > limit:
            raise RefusedRecord(
                index,
                f"it has over {limit} elements and members (limits.max_elements); split it up",
                Cause.TOO_LARGE,
                path=(side,),
            )

    def _too_large(self) -> Refused:
        return Refused(
            f"once encoded, the records are over {self._max_size} bytes ({GROWTH_LIMIT} times "
            "limits.max_body_bytes); send fewer in each request",
            Cause.TOO_LARGE,
        )


def _end_of_slice(items: list[Raw], start: int) -> int:
    """An item larger than a slice has one to itself."""
    sizes = list(accumulate(map(len, items[start : start + SLICE_RECORDS])))
    return start + max(1, bisect_right(sizes, SLICE_BYTES))


def _elements(text: bytes) -> int:
    return text.count(b",") + text.count(b"[") + text.count(b"{")


def _add_header(messages: Messages, header: tuple[str, bytes], payloads: list[bytes | None]) -> None:
    before: list[Headers] = messages.headers or [[]] * len(payloads)
    messages.headers = [
        own if payload is None else [*own, header] for own, payload in zip(before, payloads, strict=True)
    ]


def _headers_size(headers: list[Headers]) -> int:
    return sum(map(len, filter(None, _flatten(_flatten(headers)))))
