"""Reads each item and hands it to its message's writer."""

from collections.abc import Sequence
from threading import get_ident
from typing import Any

import msgspec
from msgspec import Raw

from sidecar.codec.protobuf.descriptors import Messages
from sidecar.codec.protobuf.encoder import Writers
from sidecar.codec.protobuf.large_items import LARGE_BYTES, OutOfTime, large_threads, time_limit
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

    def __init__(self, messages: Messages, rules: Rules) -> None:
        self._messages = messages  # held, so that the same text under other rules needs no protoc
        message, indexes = messages.named(rules.message)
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
        read, write, room = self._read, self._write, self._max_bytes
        encoded: list[bytes | None] = []
        try:
            for item in items:
                try:
                    if len(item) > LARGE_BYTES or large_threads:
                        self._pace(item)
                    if (value := read(item)) is None:
                        encoded.append(None)
                        continue
                    payload = write(value, [prefix], 0)
                except (Reread, InvalidValue, *UNREADABLE):
                    value = payload = None
                if payload is None:  # outside `except`, whose traceback keeps the first reading in memory
                    payload = self._write_plain(read_exact_json(item), [prefix], 0)
                if (room := room - len(payload)) < 0:
                    raise too_large(self._max_bytes)
                encoded.append(payload)
        except (InvalidValue, OutOfTime, *UNREADABLE) as error:
            raise in_item(error.args[0] if isinstance(error, OutOfTime) else error, len(encoded)) from None
        finally:
            if large_threads:
                large_threads.discard(get_ident())
        return encoded

    def _pace(self, item: Raw) -> None:
        if len(item) <= LARGE_BYTES:
            large_threads.discard(get_ident())
            return
        time_limit.start()
        large_threads.add(get_ident())
        if bytes(item).count(b"{") * self._most_slots > _MAX_SLOTS_IN_AN_ITEM:
            raise Reread  # since even an empty object takes every slot of its shape
