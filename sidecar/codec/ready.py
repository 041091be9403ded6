"""Codecs for items that are not JSON: payloads that their sender encoded, and keys given as bare text.

Any bytes may be such an item, so only NULL itself, and not what equals it, stands for none.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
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
        texts = [None if item is NULL else bytes(item) for item in items]
        distinct = dict.fromkeys(texts)  # a key from the query is that of every record
        try:
            encoded = self._codec.encode(list(map(self._first_reading, distinct)), prefix)
        except (InvalidValue, *UNREADABLE):
            return encode_each(texts, cache(partial(self._encode_either_way, prefix)))
        return list(map(dict(zip(distinct, encoded, strict=True)).__getitem__, texts))

    def _first_reading(self, text: bytes | None) -> Raw:
        if text is None:
            return NULL
        if self._takes_any_json and text.startswith((b"{", b"[", b'"')) and (spelled := _spelled(text)):
            return spelled
        return Raw(_write_json(text.decode()))

    def _encode_either_way(self, prefix: bytes, text: bytes | None) -> bytes | None:
        try:
            return self._codec.encode([self._first_reading(text)], prefix)[0]
        except InvalidValue:
            if not text or (spelled := _spelled(text)) is None or spelled == NULL:
                raise
        return self._codec.encode([spelled], prefix)[0]


def _spelled(text: bytes) -> Raw | None:
    with suppress(*UNREADABLE):
        return _read_raw(text)
    return None
