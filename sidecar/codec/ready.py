"""Codecs for items that are not JSON: payloads that their sender encoded, and keys given as bare text.

Any bytes may be such an item, so only NULL itself, and not what equals it, stands for none.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

import msgspec
from msgspec import Raw

from sidecar.codec.values import UNREADABLE, encode_each
from sidecar.core import NULL, Codec, Format, Rules, Schema
from sidecar.errors import Cause, InvalidValue

_write_json = msgspec.json.Encoder().encode
_read_raw = msgspec.json.Decoder(Raw).decode


class _AsSent:
    name: str | None = None
    message_indexes: tuple[int, ...] = ()

    def encode(self, items: Sequence[Raw], prefix: bytes) -> list[bytes | None]:
        return [None if item is NULL else prefix + item for item in items]


AS_SENT: Codec = _AsSent()


class _Check(Protocol):
    name: str | None
    message_indexes: tuple[int, ...]

    def framed(self, payload: bytes, prefix: bytes) -> bytes:
        """Raises InvalidValue unless the payload is exactly one value of the schema."""


def too_many_elements(limit: int) -> InvalidValue:
    problem = f"it has over {limit} elements and members (limits.max_elements)"
    return InvalidValue(problem, remedy="split it up", cause=Cause.TOO_LARGE)


class Checked:
    """For Avro and Protobuf. Making one may block, and raise BadSchema."""

    def __init__(self, schema: Schema, rules: Rules, max_elements: int) -> None:
        self._check: _Check
        if schema.format is Format.AVRO:
            from sidecar.codec.avro.check import AvroCheck

            self._check = AvroCheck(schema, rules, max_elements)
        else:
            from sidecar.codec.protobuf.check import ProtobufCheck

            self._check = ProtobufCheck(schema, rules, max_elements)
        self.name, self.message_indexes = self._check.name, self._check.message_indexes

    def encode(self, items: Sequence[Raw], prefix: bytes) -> list[bytes | None]:
        framed = self._check.framed
        return encode_each(items, lambda item: None if item is NULL else framed(bytes(item), prefix))


class TextKeys:
    """Gives a codec of JSON each text as a string, or else as the JSON that it spells."""

    def __init__(self, codec: Codec, *, takes_any_json: bool = False) -> None:
        self.name, self.message_indexes = codec.name, codec.message_indexes
        self._codec = codec
        self._takes_any_json = takes_any_json

    def encode(self, items: Sequence[Raw], prefix: bytes) -> list[bytes | None]:
        known: dict[bytes, bytes | None] = {}  # a key from the query is that of every record

        def encode_one(item: Raw) -> bytes | None:
            if item is NULL:
                return None
            if (text := bytes(item)) not in known:
                known[text] = self._encode_text(text, prefix)
            return known[text]

        return encode_each(items, encode_one)

    def _encode_text(self, text: bytes, prefix: bytes) -> bytes | None:
        spelled = None
        with suppress(*UNREADABLE):
            spelled = _read_raw(text)
        if not (spelled and self._takes_any_json and text.startswith((b"{", b"[", b'"'))):
            try:
                return self._codec.encode([Raw(_write_json(text.decode()))], prefix)[0]
            except InvalidValue:
                if spelled is None or spelled == NULL:
                    raise
        return self._codec.encode([spelled], prefix)[0]
