"""Checks a payload that its sender encoded.

The library would build the whole message, at up to thousands of times its size. It also takes a field of the
wrong wire type for an unknown one, and cuts a number down to its field's width.
"""

from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor import FieldDescriptor as Field
from msgspec import Struct

from sidecar.codec.protobuf.descriptors import messages_of
from sidecar.codec.protobuf.wire import DELIMITED, END_GROUP, FIXED32, FIXED64, SCALARS, START_GROUP, VARINT
from sidecar.codec.ready import too_many_elements
from sidecar.core import Rules, Schema
from sidecar.errors import InvalidValue

_MAX_DEPTH = 100  # as in Protobuf's own parsers
_WIDTHS = {FIXED32: 4, FIXED64: 8}
_CUT_SHORT = "they end too soon, or hold a wrong length"
_INT32 = range(2**31), range(2**64 - 2**31, 2**64), range(2**31, 2**32)  # some write a negative in 32 bits
_NUMBERS = {
    Field.TYPE_INT32: _INT32,
    Field.TYPE_ENUM: _INT32,
    Field.TYPE_UINT32: (range(2**32),),
    Field.TYPE_SINT32: (range(2**32),),
    Field.TYPE_BOOL: (range(2),),
}


class _Slot(Struct, gc=False):
    """What may follow one tag."""

    name: str = ""
    is_text: bool = False
    message: Descriptor | None = None
    packed: int | None = None  # the wire type of each item
    numbers: tuple[range | frozenset[int], ...] = ()  # none: any of 64 bits


_UNKNOWN = _Slot()


class _Layout(Struct):
    name: str
    slots: dict[int, _Slot]  # by tag
    names: dict[int, str]  # by field number
    required: frozenset[str]


class ProtobufCheck:
    def __init__(self, schema: Schema, rules: Rules, max_elements: int) -> None:
        self._messages = messages_of(schema)
        self._root, self.message_indexes = self._messages.named(rules.message)
        self.name: str | None = self._root.full_name
        self._ignores_unknown, self._max_elements = rules.ignore_unknown_fields, max_elements
        self._layouts: dict[Descriptor | None, _Layout] = {None: _Layout("a group", {}, {}, frozenset())}
        self._elements = 0

    def framed(self, payload: bytes, prefix: bytes) -> bytes:
        self._elements = 0
        try:
            self._message(self._root, payload, 0, len(payload), None, 0)
        except (ValueError, IndexError) as error:
            raise InvalidValue(
                f"the bytes are not a {self.name}: {error if type(error) is ValueError else _CUT_SHORT}",
                remedy="send one message, with no schema id or length before it",
            ) from None
        return prefix + payload

    def _message(
        self, message: Descriptor | None, data: bytes, at: int, end: int, end_tag: int | None, depth: int
    ) -> int:
        """Gives the position after it. A group has an `end_tag`, and no length."""
        if depth > _MAX_DEPTH:
            raise ValueError(f"they are nested over {_MAX_DEPTH} deep")
        layout = self._layouts.get(message) or self._lay_out(message)
        slots, missing = layout.slots, set(layout.required)
        while at < end:
            tag, at = (data[at], at + 1) if data[at] < 128 else _varint(data, at)
            if tag == end_tag:
                end_tag, end = None, min(at, end)
                break
            self._elements += 1
            if self._elements > self._max_elements:
                raise too_many_elements(self._max_elements)
            slot, wire_type = slots.get(tag) or self._unknown(layout, tag), tag & 7
            try:
                if wire_type == VARINT:
                    at = _number(slot, data, at)
                elif wire_type == DELIMITED:
                    size, start = (data[at], at + 1) if data[at] < 128 else _varint(data, at)
                    if (at := start + size) > end:
                        raise ValueError(_CUT_SHORT)
                    if slot.is_text:
                        data[start:at].decode()
                    elif slot.message is not None:
                        self._message(slot.message, data, start, at, None, depth + 1)
                    elif slot.packed is not None:
                        self._packed(slot, data, start, at)
                elif wire_type == START_GROUP:
                    at = self._message(slot.message, data, at, end, tag & ~7 | END_GROUP, depth + 1)
                else:
                    at += _WIDTHS[wire_type]
            except UnicodeDecodeError:
                raise InvalidValue("the string is not UTF-8", slot.name) from None
            except InvalidValue as error:
                raise error.under(slot.name) from None
            if missing:
                missing.discard(slot.name)
        if at != end or end_tag is not None:
            raise ValueError(_CUT_SHORT)
        if missing:
            raise InvalidValue("this required field is missing", min(missing))
        return at

    def _packed(self, slot: _Slot, data: bytes, at: int, end: int) -> None:
        if slot.packed in _WIDTHS:
            at = end + (end - at) % _WIDTHS[slot.packed]
        while at < end:
            self._elements += 1
            if self._elements > self._max_elements:
                raise too_many_elements(self._max_elements)
            at = _number(slot, data, at)
        if at != end:
            raise ValueError(_CUT_SHORT)

    def _unknown(self, layout: _Layout, tag: int) -> _Slot:
        number = tag >> 3
        if not 0 < number < 2**29 or tag & 7 in (END_GROUP, 6, 7):
            raise ValueError("they hold what cannot be a field's tag")
        if number in layout.names:
            raise InvalidValue("the bytes give it another type than the schema does", layout.names[number])
        if not self._ignores_unknown:
            raise InvalidValue(
                f"{layout.name} has no field number {number}",
                remedy="pin the schema that has it, or set unknown_fields: ignore for the topic",
            )
        return _UNKNOWN

    def _lay_out(self, message: Descriptor | None) -> _Layout:
        assert message is not None
        fields = [*message.fields, *message.file.pool.FindAllExtensions(message)]
        self._layouts[message] = layout = _Layout(
            message.full_name,
            {field.number << 3 | wire_type: slot for field in fields for wire_type, slot in _slots(field)},
            {field.number: field.name for field in fields},
            frozenset(field.name for field in fields if field.is_required),
        )
        return layout


def _slots(field: Field) -> list[tuple[int, _Slot]]:
    """By wire type. Readers take a list of numbers both packed and not."""
    if field.message_type is not None:
        wire_type = START_GROUP if field.type == Field.TYPE_GROUP else DELIMITED
        return [(wire_type, _Slot(field.name, message=field.message_type))]
    wire_type = VARINT if field.enum_type else SCALARS[field.type].wire_type
    numbers: tuple[range | frozenset[int], ...] = _NUMBERS.get(field.type, ())
    if field.enum_type and field.enum_type.is_closed:
        numbers = (frozenset(value.number % 2**64 for value in field.enum_type.values),)
    slots = [(wire_type, _Slot(field.name, field.type == Field.TYPE_STRING, numbers=numbers))]
    if field.is_repeated and wire_type != DELIMITED:
        slots.append((DELIMITED, _Slot(field.name, packed=wire_type, numbers=numbers)))
    return slots


def _number(slot: _Slot, data: bytes, at: int) -> int:
    """Gives the position after it."""
    number, at = (data[at], at + 1) if data[at] < 128 else _varint(data, at)
    for allowed in slot.numbers:
        if number in allowed:
            return at
    if slot.numbers:
        raise InvalidValue(f"its type does not have the number {number}")
    return at


def _varint(data: bytes, at: int) -> tuple[int, int]:
    number = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        at += 1
        number |= (byte & 127) << shift
        if byte < 128 and number < 2**64:
            return number, at
        if byte < 128:
            break
    raise ValueError("they hold a number of over 64 bits")
