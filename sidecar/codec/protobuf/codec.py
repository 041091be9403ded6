"""Reads each item and hands it to its message's writer."""

from collections.abc import Sequence
from typing import Any

import msgspec
from google.protobuf.descriptor import Descriptor
from msgspec import Raw

from sidecar.codec.protobuf.encoder import Writers
from sidecar.codec.protobuf.readers import Reread
from sidecar.codec.protobuf.shapes import Shapes
from sidecar.codec.values import UNREADABLE, read_exact_json, unreadable
from sidecar.errors import InvalidValue


class ProtobufCodec:
    """An item is first read into its shape, with doubles for fractions.

    If that cannot be written, it is read as plain JSON with every digit, which alone decides on a refusal.
    """

    def __init__(self, message: Descriptor, indexes: tuple[int, ...], ignore_unknown_fields: bool) -> None:
        self.name: str | None = message.full_name
        self.message_indexes = indexes
        shapes = Shapes(message, ignore_unknown_fields)
        writers = Writers(shapes.shaped_fields, ignore_unknown_fields)
        self._read = msgspec.json.Decoder(shapes.root | None if shapes.root else Any).decode
        self._write = writers.of(message, shaped=shapes.root is not None)
        self._write_plain = writers.of(message)

    def encode(self, items: Sequence[Raw], prefix: bytes) -> list[bytes | None]:
        read, write = self._read, self._write
        encoded: list[bytes | None] = []
        for item in items:
            try:
                value = read(item)
                encoded.append(None if value is None else write(value, [prefix], 0))
            except (Reread, InvalidValue, *UNREADABLE):
                encoded.append(self._reread(item, prefix, len(encoded)))
        return encoded

    def _reread(self, item: Raw, prefix: bytes, index: int) -> bytes:
        try:
            return self._write_plain(read_exact_json(item), [prefix], 0)
        except (InvalidValue, *UNREADABLE) as error:
            misfit = error if isinstance(error, InvalidValue) else unreadable(error)
            misfit.index = index
            raise misfit from None
