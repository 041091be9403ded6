"""Records that stand or fall alone, as in a stream, sent in groups so that they cost what a batch does."""

import asyncio
from collections.abc import Sequence
from itertools import groupby
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from sidecar.config import Settings
from sidecar.core import NULL, Batch, Failure, Messages, Receipt, Schema, Side
from sidecar.errors import Cause, InvalidValue, Refused, RefusedRecord, SidecarError
from sidecar.pipeline.encode import GROWTH_LIMIT, SLICE_RECORDS
from sidecar.pipeline.produce import Pipeline

T = TypeVar("T")

_COLUMNS = ("keys", "values", "partitions", "headers", "timestamps")
_SIDES: tuple[Side, Side] = ("value", "key")


class Part(Struct, gc=False):
    """The records of a group that name the same schemas."""

    places: list[int]  # in the group, ascending
    batch: Batch

    def only(self, indexes: list[int]) -> "Part":
        columns: dict[str, Any] = {name: getattr(self.batch, name) for name in _COLUMNS}
        kept = {name: column and [column[i] for i in indexes] for name, column in columns.items()}
        return Part([self.places[i] for i in indexes], replace(self.batch, **kept))


class Group(Struct, gc=False):
    topic: str
    count: int
    parts: list[Part]
    errors: dict[int, SidecarError]  # by place: why a record was not given to the broker
    encoded: list[tuple[Part, Messages]] = []

    @property
    def size(self) -> int:
        return sum(messages.size for _, messages in self.encoded)

    def refuse(self, error: SidecarError) -> None:
        """Fails every record that has not failed already."""
        self.errors = dict.fromkeys(range(self.count), error) | self.errors
        self.parts, self.encoded = [], []

    def woven(self, columns: Sequence[list[T] | None], blank: T) -> list[T]:
        """From a column for each encoded part, one for the whole group."""
        if len(columns) == 1 and columns[0] is not None and len(columns[0]) == self.count:
            return columns[0]
        whole = [blank] * self.count
        for (part, _), column in zip(self.encoded, columns, strict=True):
            for place, entry in zip(part.places, column or (), strict=False):
                whole[place] = entry
        return whole


class Independent:
    def __init__(self, settings: Settings, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._max_size = GROWTH_LIMIT * settings.limits.max_body_bytes
        self._mixes_schemas = not pipeline.broker.one_schema_per_send

    async def encode(self, group: Group) -> None:
        size = 0
        pending = [(part, False) for part in reversed(group.parts)]
        while pending:
            part, sifted = pending.pop()
            try:
                if size > self._max_size:
                    raise Refused(
                        "once encoded, the records that came with it are too large; send it again", Cause.BUSY
                    )
                try:
                    messages = await self._pipeline.encoder.encode(part.batch)
                except RefusedRecord as error:
                    # Taking bad records out one at a time would encode the rest again for each.
                    group.errors[part.places[error.index]] = error.with_traceback(None)
                    if not sifted:
                        await self._note_misfits(part, group.errors)
                    kept = [index for index, place in enumerate(part.places) if place not in group.errors]
                    pieces = (kept[len(kept) // 2 :], kept[: len(kept) // 2]) if sifted else (kept,)
                    pending += [(part.only(piece), True) for piece in pieces if piece]
                else:
                    group.encoded.append((part, messages))
                    size += messages.size
            except SidecarError as error:
                group.errors = dict.fromkeys(part.places, error.with_traceback(None)) | group.errors

    async def send(self, group: Group) -> Receipt:
        """Records among the group's errors, which this may add to, have no position in the receipt."""
        whole = Messages(group.topic, [], [], size=group.size, independent=True)
        for name in _COLUMNS:
            columns = [getattr(messages, name) for _, messages in group.encoded]
            if any(columns):
                setattr(whole, name, group.woven(columns, [] if name == "headers" else None))
        receipt = Receipt([-1] * group.count, [-1] * group.count, {})
        for places, (whole.key_schema, whole.value_schema) in self._runs(group):
            while places:
                try:
                    if len(places) == group.count:
                        return await self._send(whole)
                    sent = await self._send(whole.only(places))
                    receipt.absorb(places, sent)
                    receipt.stored = sent.stored
                    break
                except RefusedRecord as error:
                    group.errors[places[error.index]] = error.with_traceback(None)
                    places = await self._accepted(whole, places, group.errors)
                except SidecarError as error:
                    receipt.failures |= dict.fromkeys(places, Failure(error.cause, error.message))
                    break
        return receipt

    async def _note_misfits(self, part: Part, errors: dict[int, SidecarError]) -> None:
        batch = part.batch
        for side in _SIDES:
            ref, items = (batch.key_ref, batch.keys) if side == "key" else (batch.value_ref, batch.values)
            if items.count(NULL) == len(items):
                continue
            writer = await self._pipeline.writers.choose(
                (batch.topic, side, ref, batch.bytes_encoding, batch.default_bytes_encoding)
            )
            for index, (place, item) in enumerate(zip(part.places, items, strict=True), 1):
                try:
                    writer.codec.encode([item], writer.prefix)
                except InvalidValue as misfit:
                    errors.setdefault(place, misfit.in_record(place, side))
                if not index % SLICE_RECORDS:
                    await asyncio.sleep(0)

    def _runs(self, group: Group) -> list[tuple[list[int], tuple[Schema | None, Schema | None]]]:
        """What can go in one sending, in order, with its key and value schemas."""
        schemas = [(messages.key_schema, messages.value_schema) for _, messages in group.encoded]
        if len(schemas) == 1:
            return [(group.encoded[0][0].places, schemas[0])]
        places = [place for place in range(group.count) if place not in group.errors]
        if self._mixes_schemas:
            return [(places, (None, None))]
        by_place = group.woven(
            [[pair] * len(part.places) for pair, (part, _) in zip(schemas, group.encoded, strict=True)],
            (None, None),
        )
        return [(list(run), pair) for pair, run in groupby(places, by_place.__getitem__)]

    async def _send(self, messages: Messages) -> Receipt:
        receipt = (await self._pipeline.send(messages)).receipt
        assert receipt is not None
        return receipt

    async def _accepted(
        self, whole: Messages, places: list[int], errors: dict[int, SidecarError]
    ) -> list[int]:
        """Those that the broker has no objection to, asked one by one."""
        for place in places:
            if place not in errors:
                try:
                    await self._pipeline.broker.check(whole.only([place]))
                except RefusedRecord as error:
                    errors[place] = error.with_traceback(None)
                except SidecarError:
                    break  # not about this record, and sending will say the same
        return [place for place in places if place not in errors]
