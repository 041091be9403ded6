"""Reads each item and hands it to its message's writer."""

from collections.abc import Sequence
from typing import Any

import msgspec
from google.protobuf.descriptor import Descriptor
from msgspec import Raw

from sidecar.codec.protobuf.encoder import Writers
from sidecar.codec.protobuf.large_items import LARGE_BYTES, OutOfTime, current, time_limit
from sidecar.codec.protobuf.readers import Reread
from sidecar.codec.protobuf.shapes import Shapes
from sidecar.codec.values import UNREADABLE, in_item, read_exact_json, too_large
from sidecar.core import Rules
from sidecar.errors import InvalidValue

_MAX_SLOTS_IN_AN_ITEM = 4_000_000  # at 8 bytes each


class ProtobufCodec:
    """An item is first read into its shape, with doubles for fractions.

    If that cannot be written, it is read as plain JSON with every digit, which alone decides on a refusal.
    """

    def __init__(self, message: Descriptor, indexes: tuple[int, ...], rules: Rules) -> None:
        self.name: str | None = message.full_name
        self.message_indexes = indexes
        shapes = Shapes(message, rules.ignore_unknown_fields)
        writers = Writers(shapes.shaped_fields, rules.ignore_unknown_fields)
        self._most_slots = shapes.most_slots
        self._max_bytes = rules.max_encoded_bytes
        self._read = msgspec.json.Decoder(shapes.root | None if shapes.root else Any).decode
        self._write = writers.of(message, shaped=shapes.root is not None)
        self._write_plain = writers.of(message)

    def encode(self, items: Sequence[Raw], prefix: bytes) -> list[bytes | None]:
        encoded: list[bytes | None] = []
        room = self._max_bytes
        try:
            for item in items:
                payload = (
                    self._encode_large(item, prefix)
                    if len(item) > LARGE_BYTES
                    else self._encode(item, prefix)
                )
                if payload and (room := room - len(payload)) < 0:
                    raise too_large(self._max_bytes)
                encoded.append(payload)
        except (InvalidValue, *UNREADABLE) as error:
            raise in_item(error, len(encoded)) from None
        return encoded

    def _encode(self, item: Raw, prefix: bytes) -> bytes | None:
        try:
            value = self._read(item)
            return None if value is None else self._write(value, [prefix], 0)
        except (Reread, InvalidValue, *UNREADABLE):
            value = None  # freed, as is the traceback, before the item is read again
        return self._write_plain(read_exact_json(item), [prefix], 0)

    def _encode_large(self, item: Raw, prefix: bytes) -> bytes | None:
        time_limit.start()
        current.is_large = True
        try:
            # Even an empty object takes every slot of its shape.
            if bytes(item).count(b"{") * self._most_slots > _MAX_SLOTS_IN_AN_ITEM:
                return self._write_plain(read_exact_json(item), [prefix], 0)
            return self._encode(item, prefix)
        except OutOfTime as out_of_time:
            raise out_of_time.args[0] from None
        finally:
            current.is_large = False
