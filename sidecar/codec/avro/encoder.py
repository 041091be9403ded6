"""The Avro codec: one generated loop over a request's items."""

from collections.abc import Callable, Sequence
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
from sidecar.codec.values import UNREADABLE, in_item
from sidecar.core import Rules
from sidecar.errors import InvalidValue
from sidecar.varints import without_length

_Loop = Callable[[Sequence[Raw], bytes, list[bytes | None], State], None]
_STOPPED = (InvalidValue, *UNREADABLE)


class AvroCodec:
    """The loop is generated twice: over the schema's msgspec types (its shape), and over plain JSON values.

    The first item that msgspec or the shaped loop refuses, be it wrong or only unusually spelled, hands the
    remaining items to the plain loop. Only the plain loop's errors reach the caller.
    """

    message_indexes: tuple[int, ...] = ()

    def __init__(self, root: Node, rules: Rules) -> None:
        self.name = root.name if root.kind == "record" else None
        self._is_bytes = root.kind == "bytes"
        defaults = Defaults(rules.check_times)
        emitter = Emitter(rules, defaults)
        shape = Shapes(defaults, rules).of(root)
        first = _emit_loop(emitter, root, shape)
        second = _emit_loop(emitter, root, None) if shape else first
        module = emitter.compile()
        self._write_shaped: _Loop = module[first]
        self._write_plain: _Loop = module[second]

    def encode(self, items: Sequence[Raw], prefix: bytes) -> list[bytes | None]:
        encoded: list[bytes | None] = []
        state = State()
        try:
            self._write_shaped(items, prefix, encoded, state)
        except _STOPPED:
            try:
                self._write_plain(items[len(encoded) :], prefix, encoded, state)
            except _STOPPED as error:
                if isinstance(error, UnknownName):
                    error.remedy = error.hint()
                raise in_item(error, len(encoded)) from None
        if self._is_bytes and prefix.startswith(b"\x00"):  # Confluent's serializers leave out the length
            return [written and prefix + without_length(written[len(prefix) :]) for written in encoded]
        return encoded


def _emit_loop(emitter: Emitter, root: Node, shape: Shape | None) -> str:
    source = emitter.source
    read = msgspec.json.Decoder(shape.type | None if shape else Any, float_hook=str.encode).decode
    name = source.fresh("encode")
    with (
        source.function(name, "items", "prefix", "encoded", "state", "depth=0"),
        source.block("for item in items"),
    ):
        source.line(f"value = {source.constant(read, 'read')}(item)")
        with source.block("if value is None"):
            source.line("encoded.append(None)", "continue")
        source.line(f"encoded.append({joined(['prefix', *emitter.emit(root, 'value', shape)])})")
    return name
