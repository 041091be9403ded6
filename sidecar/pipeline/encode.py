"""From a Batch to Messages: every record is encoded and checked before any is sent."""

import asyncio
import math
import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from operator import mul
from time import monotonic

from msgspec import Raw, Struct

from sidecar import metrics
from sidecar.codec.times import refuse_other_unit
from sidecar.config import Settings
from sidecar.core import ABSENT, NULL, Batch, Format, Headers, Messages, Outcome, Side, headers_size
from sidecar.errors import Cause, InvalidValue, Refused, RefusedRecord, Unavailable
from sidecar.pipeline.capacity import Reservation
from sidecar.pipeline.send import Destination
from sidecar.pipeline.time_slices import SLICE_SECONDS, TimeSlices
from sidecar.serializers.writers import Question, Writer, Writers

# The most that a codec is given at once. A larger item goes alone.
SLICE_RECORDS = 500
SLICE_BYTES = 64 * 1024
MAX_ERRORS = 20  # that one refusal lists
_PARSED_BYTES = {b"{": 240, b"[": 100, b",": 70}  # what the element that each begins may take, once parsed
_COUNTED_BYTES = 128 * 1024  # the elements of a smaller item fit in what the process keeps spare
_LONG_BYTES = 512 * 1024  # a larger item may hold the loop for tens of milliseconds
_CONTENT_TYPES = {
    Format.AVRO: b"application/avro",
    Format.PROTOBUF: b"application/protobuf",
    Format.PROTOBUF_NATIVE: b"application/protobuf",
    Format.STRING: b"text/plain",
}

_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"')


class Encoding(Struct, gc=False):
    """What the batches of one request share while they are encoded."""

    reservation: Reservation
    deadline: float
    destination: Destination
    register: bool = False  # new schema text may be registered, and not only tried
    unregistered: bool = False  # some was only tried
    size: int = 0  # of what is encoded so far
    errors_left: float = math.inf  # bad records to note before the rest of the batch is given up on
    writers: dict[Question, Writer] = {}


class _EnoughErrors(Exception):
    """Unwinds the encoding of a batch that will be refused anyway."""


class Encoder:
    def __init__(self, settings: Settings, writers: Writers) -> None:
        self._settings = settings
        self._writers = writers
        self._max_size = settings.limits.max_encoded_bytes
        self._slices = TimeSlices()

    async def encode(self, batch: Batch, encoding: Encoding) -> Outcome:
        """A record among the outcome's `refused` keeps its place in the messages, with nothing in it."""
        outcome = Outcome(
            Messages(batch.topic, [], [], batch.partitions, batch.headers, batch.timestamps), {}
        )
        try:  # noqa: SIM105  (suppress costs as much as a record)
            await self._encode(batch, outcome, encoding)
        except _EnoughErrors:
            pass
        return outcome

    async def _encode(self, batch: Batch, outcome: Outcome, encoding: Encoding) -> None:
        messages = outcome.messages
        values = batch.values
        if batch.unreadable or (ABSENT in values and not batch.value_ref.raw):
            values = self._readable_values(batch, outcome, encoding)
        if batch.timestamps is not None:
            self._check_timestamps(batch.timestamps, outcome, encoding)
        size_before = encoding.size
        if writer := await self._encode_side(batch, "value", values, messages.values, outcome, encoding):
            messages.value_schema = writer.schema
            if batch.value_ref.labelled and writer.schema and writer.schema.format in _CONTENT_TYPES:
                _relabel(messages, _CONTENT_TYPES[writer.schema.format])
            if writer.header:
                _add_header(messages, writer.header, messages.values)
        if writer := await self._encode_side(batch, "key", batch.keys, messages.keys, outcome, encoding):
            messages.key_schema = writer.schema
            if writer.header:
                _add_header(messages, writer.header, messages.keys)
        if messages.headers is not None:
            self._count(encoding, headers_size(messages.headers))
        messages.size = encoding.size - size_before

    def _readable_values(self, batch: Batch, outcome: Outcome, encoding: Encoding) -> list[Raw]:
        values, unreadable = list(batch.values), batch.unreadable or {}
        remedy = f'send "value": null for a tombstone, or set topics.{batch.topic}.absent_value: tombstone'
        refuses_absent = self._settings.topic(batch.topic).absent_value == "refuse"
        for index, value in enumerate(values):
            if index in unreadable:
                values[index] = NULL
                _refuse(unreadable[index], outcome, encoding)
            elif value == ABSENT and not batch.value_ref.raw:
                values[index] = NULL
                if refuses_absent:
                    error = RefusedRecord(index, 'there is no "value"', Cause.BAD_REQUEST, remedy=remedy)
                    _refuse(error, outcome, encoding)
        return values

    def _check_timestamps(self, timestamps: list[int | None], outcome: Outcome, encoding: Encoding) -> None:
        if not self._settings.topic(outcome.messages.topic).check_times:
            return
        passed = None  # records that come together often share a time
        for index, timestamp in enumerate(timestamps):
            if timestamp != passed and timestamp is not None:
                try:
                    # Retention would soon delete a record of 1970.
                    refuse_other_unit(timestamp, "millis", may_be_1970=False)
                    passed = timestamp
                except InvalidValue as invalid:
                    _refuse(invalid.in_record(index, "timestamp"), outcome, encoding)

    async def _encode_side(
        self,
        batch: Batch,
        side: Side,
        items: list[Raw],
        encoded: list[bytes | None],
        outcome: Outcome,
        encoding: Encoding,
    ) -> Writer | None:
        count, topic = len(items), batch.topic
        ref = batch.key_ref if side == "key" else batch.value_ref
        if items[0] == NULL and not (ref.pinned or ref.raw) and items.count(NULL) == count:
            encoded += [None] * count
            return None
        question: Question = topic, side, ref, batch.bytes_encoding, batch.default_bytes_encoding
        if writer := self._writers.recent.get(question) or encoding.writers.get(question):
            metrics.cache_lookups["hit",] += 1
        else:
            writer = await self._choose(question, encoding)
        spent, size_before, may_be_old = self._slices.spent, encoding.size, writer.aged
        start, stride = 0, SLICE_RECORDS
        while start < count:
            if spent.get(topic, 0) > SLICE_SECONDS:
                await self._slices.give_way(topic)
            end = start + stride if batch.size <= SLICE_BYTES else _end_of_slice(items, start, stride)
            if len(items[start]) > _LONG_BYTES:
                await self._slices.before_long_step()
            began = monotonic()
            try:
                if len(items[start]) > _COUNTED_BYTES:
                    # A schemaless value is never built in memory.
                    self._make_room(
                        items[start], encoding, parsed=side == "key" or bool(writer.schema and not ref.raw)
                    )
                piece = writer.codec.encode(items[start:end], writer.prefix)
                stride = min(2 * stride, SLICE_RECORDS)
            except InvalidValue as invalid:
                error: RefusedRecord | None = invalid.in_record(start + invalid.index, side)
                piece = []
            else:
                error = None
            finally:
                self._slices.spend(topic, monotonic() - began)
            if error is not None and may_be_old:  # the record may be right for a version that is newer
                fresh, may_be_old = await self._choose(question, encoding, fresh=True), False
                if fresh.schema != writer.schema:
                    writer, start, encoding.size = fresh, 0, size_before
                    encoded.clear()
                    continue
            if error is not None and error.index > start:
                stride = error.index - start  # the good records before it go first
                continue
            if error is not None:
                error.schema = writer.schema
                _refuse(error, outcome, encoding)
                piece, stride = [None], 1  # or a run of bad records would each cost a whole slice
            encoded += piece
            start += len(piece)
            self._count(encoding, sum(map(len, filter(None, piece))))
        encoding.unregistered |= writer.unregistered
        return writer

    async def _choose(self, question: Question, encoding: Encoding, *, fresh: bool = False) -> Writer:
        try:
            async with asyncio.timeout(encoding.deadline - monotonic()):
                # A mistyped topic has no schema either, and must not make us ask and watch for one.
                await encoding.destination.require_topic(question[0])
                writer = await self._writers.choose(question, fresh=fresh, register=encoding.register)
        except TimeoutError:
            raise Unavailable("the schema was not found and compiled within the delivery timeout") from None
        encoding.writers[question] = writer
        return writer

    def _make_room(self, item: Raw, encoding: Encoding, *, parsed: bool) -> None:
        text, limit = bytes(item), self._settings.limits.max_elements
        counts = _count_elements(text if parsed else b"")
        if sum(counts) > len(text) // 100:  # enough to matter, unless they are only text
            counts = _count_elements(_STRING.sub(b"", text))
        if sum(counts) > limit:
            problem = f"it has over {limit} elements and members (limits.max_elements)"
            raise InvalidValue(problem, remedy="split it up", cause=Cause.TOO_LARGE)
        # One character outside ASCII can make Python store its whole string at four bytes each.
        widening = 0 if text.isascii() and b"\\u" not in text else 3 * len(text)
        parsed_bytes = sum(map(mul, counts, _PARSED_BYTES.values())) + widening
        # The copy that the broker's client will make is reserved, and does not exist yet.
        encoding.reservation.require(max(0, parsed_bytes - encoding.reservation.payload))

    def _count(self, encoding: Encoding, size: int) -> None:
        encoding.size += size
        if encoding.size > self._max_size:
            raise Refused(
                f"once encoded, the records are over {self._max_size} bytes (twice limits.max_body_bytes)",
                Cause.TOO_LARGE,
                remedy="send fewer in each request",
            )
        encoding.reservation.cover(encoding.size)


def _refuse(error: RefusedRecord, outcome: Outcome, encoding: Encoding) -> None:
    outcome.refused.setdefault(error.index, error)
    if len(outcome.refused) >= encoding.errors_left:
        raise _EnoughErrors


def _end_of_slice(items: list[Raw], start: int, stride: int) -> int:
    sizes = list(accumulate(map(len, items[start : start + stride])))
    return start + max(1, bisect_right(sizes, SLICE_BYTES))


def _count_elements(text: bytes) -> list[int]:
    return list(map(text.count, _PARSED_BYTES))


def _add_header(messages: Messages, header: tuple[str, bytes], payloads: list[bytes | None]) -> None:
    before: Sequence[Headers] = messages.headers or [[]] * len(payloads)
    messages.headers = [
        own if payload is None else [*own, header] for own, payload in zip(before, payloads, strict=True)
    ]


def _relabel(messages: Messages, content_type: bytes) -> None:
    """In new lists: a dead letter keeps the label that it came with."""
    label = "content-type", content_type
    messages.headers = [
        [label if header[0] == "content-type" else header for header in own] for own in messages.headers or ()
    ]
