"""The Avro codec: one generated loop over a request's items."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import msgspec
from msgspec import Raw

from sidecar.codec.avro.defaults import Defaults
from sidecar.codec.avro.emit import Emitter
from sidecar.codec.avro.emit_leaves import joined
from sidecar.codec.avro.errors import UnknownName
from sidecar.codec.avro.model import Node
from sidecar.codec.avro.shapes import Shape, Shapes
from sidecar.codec.avro.state import State
from sidecar.codec.json_text import keep_negative_zeros
from sidecar.codec.values import UNREADABLE, in_item
from sidecar.core import Rules
from sidecar.errors import Cause, InvalidValue
from sidecar.varints import without_length

_Loop = Callable[[Sequence[Raw], bytes, list[bytes | None], State], bool]  # whether it wrote every item
_STOPPED = (InvalidValue, *UNREADABLE)
_MAX_EMPTY_SLOTS = 2**20  # in one item's structs, at 8 bytes each
_FEW_OPTIONAL_FIELDS = 8  # a struct with no more is smaller than a dict
_MAX_LAZY_TYPES = 300  # a loop over so many compiles in tens of milliseconds


class AvroCodec:
    """The loop is generated twice: over the schema's msgspec types (its shape), and over plain JSON values.

    The first item that msgspec or the shaped loop refuses, be it wrong or only unusually spelled, hands the
    remaining items to the plain loop, which words the errors.
    """

    message_indexes: tuple[int, ...] = ()

    def __init__(self, root: Node, rules: Rules) -> None:
        self.name = root.name if root.kind == "record" else None
        self._root, self._rules = root, rules
        self._limit = rules.max_encoded_bytes
        self._is_bytes = root.kind == "bytes"
        defaults = Defaults(rules.check_times)
        shapes, emitter = Shapes(defaults, rules), Emitter(rules, defaults)
        shape = shapes.of(root)
        self._write_shaped = _compile_loop(emitter, root, shape, shapes.most_optional_fields)
        if not shape:
            self._write_plain = self._write_shaped
        elif emitter.types_emitted > _MAX_LAZY_TYPES:  # here we are on a thread, and `encode` is not
            self._write_plain = _compile_loop(emitter, root, None)

    @cached_property
    def _write_plain(self) -> _Loop:
        """Over half of a codec's memory, which a sender of good records may never need."""
        return _compile_loop(Emitter(self._rules, Defaults(self._rules.check_times)), self._root, None)

    def encode(self, items: Sequence[Raw], prefix: bytes) -> list[bytes | None]:
        encoded: list[bytes | None] = []
        state = State()
        state.limit = state.room = self._limit
        state.saw_zero = False
        write = self._write_shaped  # calling an attribute that is not a method is slower
        try:
            done = write(items, prefix, encoded, state)
        except _STOPPED as error:
            if isinstance(error, InvalidValue) and error.cause is Cause.TOO_LARGE:
                raise in_item(error, len(encoded)) from None
            done = False
        if not done:  # outside `except`, whose traceback keeps the parsed item in memory
            self._encode_rest(items, prefix, encoded, state)
        if state.saw_zero and (signed := keep_negative_zeros(items)):
            encoded.clear()
            self._encode_rest(signed, prefix, encoded, state)
        if self._is_bytes and prefix.startswith(b"\x00"):  # Confluent's serializers leave out the length
            return [written and prefix + without_length(written[len(prefix) :]) for written in encoded]
        return encoded

    def _encode_rest(
        self, items: Sequence[Raw], prefix: bytes, encoded: list[bytes | None], state: State
    ) -> None:
        state.room, state.optional_fields = state.limit - sum(map(len, filter(None, encoded))), 0
        try:
            self._write_plain(items[len(encoded) :], prefix, encoded, state)
        except _STOPPED as error:
            if isinstance(error, UnknownName):
                error.remedy = error.hint()
            raise in_item(error, len(encoded)) from None


def _compile_loop(emitter: Emitter, root: Node, shape: Shape | None, optional_fields: int = 0) -> _Loop:
    source = emitter.source
    read = msgspec.json.Decoder(shape.type | None if shape else Any, float_hook=str.encode).decode
    name = source.fresh("encode")
    with source.function(name, "items", "prefix", "encoded", "state", "depth=0"):
        source.line("room = state.room")
        with source.block("for item in items"):
            if optional_fields > _FEW_OPTIONAL_FIELDS:  # leave to dicts what would fill memory as structs
                most = _MAX_EMPTY_SLOTS // optional_fields
                source.line(f"if len(item) > {2 * most} and bytes(item).count(b'{{') > {most}: return False")
            source.line(f"value = {source.constant(read, 'read')}(item)")
            with source.block("if value is None"):
                source.line("encoded.append(None)", "continue")
            source.line(
                f"written = {joined(['prefix', *emitter.emit(root, 'value', shape)])}",
                "state.room = room = room - len(written)",
                "if room < 0: raise state.too_large()",
                "encoded.append(written)",
            )
        source.line("return True")
    loop: _Loop = emitter.compile()[name]
    return loop
