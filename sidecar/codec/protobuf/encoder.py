"""Generates a function for each message, which checks a JSON value and writes its wire bytes in one pass.

Fields are written in the order of their numbers, as protoc writes them. In the generated code, `value` is the
message's JSON, from which each field takes its member; `x` is the value at hand; `out` gathers the bytes.
A message that has a shape gets a second function, which differs only in taking its members from a Struct.
"""

from collections.abc import Callable
from decimal import Decimal
from threading import Lock

from google.protobuf.descriptor import Descriptor, FieldDescriptor, OneofDescriptor
from google.protobuf.descriptor_pool import DescriptorPool
from msgspec import UNSET

from sidecar.codec.protobuf import fields, readers, well_known, wire
from sidecar.codec.protobuf.shapes import slot
from sidecar.codec.protobuf.well_known import special_form, takes_null
from sidecar.codec.source import Source
from sidecar.codec.values import expected
from sidecar.errors import InvalidValue

# Takes a JSON value, which it uses up, the bytes to put first, and how many messages enclose this one.
Writer = Callable[[object, list[bytes], int], bytes]

MAX_NESTED_MESSAGES = 100  # Protobuf's parsers refuse more, so nobody could read such a record
_BLOCK = 8  # a wide message skips its fields this many at a time, where the JSON names none of them

_VALUE_TESTS = {
    "string_value": "type(x) is str",
    "number_value": "type(x) is int or type(x) is float or type(x) is Decimal",
    "bool_value": "type(x) is bool",
    "struct_value": "type(x) is dict",
    "list_value": "type(x) is list",
    "null_value": "x is None",
}


def _too_deep() -> InvalidValue:
    return InvalidValue(
        f"nested too deeply; Protobuf's readers stop at {MAX_NESTED_MESSAGES} messages, map entries included"
    )


_HELPERS = fields.HELPERS | {
    "ABSENT": UNSET,
    "Decimal": Decimal,
    "Reread": readers.Reread,
    "read_duration": well_known.read_duration,
    "read_field_mask": well_known.read_field_mask,
    "read_timestamp": well_known.read_timestamp,
    "second_of_oneof": readers.second_of_oneof,
    "too_deep": _too_deep,
}


class Writers:
    """The writers of one schema's messages. A message inside an Any gets its writer when first met."""

    def __init__(self, shaped_fields: set[FieldDescriptor], ignore_unknown_fields: bool) -> None:
        self._shaped_fields = shaped_fields
        self._ignore_unknown_fields = ignore_unknown_fields
        self._source = Source(_HELPERS | {"write_any": self._write_any})
        self._fields = fields.Fields(self._source, self._name)
        self._names: dict[tuple[Descriptor, bool], str] = {}
        self._pending: list[tuple[Descriptor, bool]] = []
        self._ready: dict[tuple[Descriptor, bool], Writer] = {}
        self._lock = Lock()

    def of(self, message: Descriptor, *, shaped: bool = False) -> Writer:
        if (message, shaped) not in self._ready:
            with self._lock:
                name = self._name(message, shaped)
                while self._pending:  # not recursion, since a chain of messages may be of any length
                    self._function(*self._pending.pop())
                self._ready[message, shaped] = self._source.compile()[name]
        return self._ready[message, shaped]

    def _name(self, message: Descriptor, shaped: bool) -> str:
        if (message, shaped) not in self._names:
            self._names[message, shaped] = self._source.fresh("write")
            self._pending.append((message, shaped))
        return self._names[message, shaped]

    def _function(self, message: Descriptor, shaped: bool) -> None:
        source = self._source
        with source.function(self._names[message, shaped], "value", "out", "depth"):
            source.line(f"if depth >= {MAX_NESTED_MESSAGES}: raise too_deep()")
            if form := special_form(message):
                self._special(message, form)
            else:
                source.line(*(f"{_chosen(oneof)} = None" for oneof in message.oneofs))
                members = readers.Members(message, self._ignore_unknown_fields)
                if shaped:
                    self._struct(members)
                else:
                    self._object(message, members)
            source.line("return join(out)")

    def _special(self, message: Descriptor, form: str) -> None:
        source = self._source
        if form == "Any":
            source.line(f"write_any(value, out, depth, {source.constant(message.file.pool)})")
        elif form == "Value":
            source.line("x = value")
            for position, (name, test) in enumerate(_VALUE_TESTS.items()):
                with source.block(f"{'elif' if position else 'if'} {test}"):
                    self._fields.emit(message.fields_by_name[name])
        elif form in ("Timestamp", "Duration"):
            source.line(f"x, nanos = {'read_timestamp' if form == 'Timestamp' else 'read_duration'}(value)")
            self._fields.emit(message.fields[0])
            source.line("x = nanos")
            self._fields.emit(message.fields[1])
        else:  # written as its only field
            source.line("x = read_field_mask(value)" if form == "FieldMask" else "x = value")
            self._fields.emit(message.fields[0])

    def _struct(self, members: readers.Members) -> None:
        """Raises Reread for a fault among the members, which the writer of plain JSON then explains."""
        source = self._source
        for field, names in members.spellings.items():
            source.line(f"x = value.{slot(field, 0)}")
            given = "x is not ABSENT" if takes_null(field) else "x is not None"
            if len(names) > 1:
                other = f"value.{slot(field, 1)}"
                source.line(f"if x is ABSENT: x = {other}", f"elif {other} is not ABSENT: raise Reread")
                given = given if takes_null(field) else "x is not ABSENT and x is not None"
            with source.block(f"if {given}"):
                if oneof := field.containing_oneof:
                    source.line(f"if {_chosen(oneof)}: raise Reread", f"{_chosen(oneof)} = True")
                self._fields.emit(field, shaped=field in self._shaped_fields)
            if field.is_required:
                source.line("else: raise Reread")

    def _object(self, message: Descriptor, members: readers.Members) -> None:
        source = self._source
        what = source.literal(f"an object ({message.full_name})")
        source.line(f"if type(value) is not dict: raise expected({what}, value)")
        ordered = list(members.spellings)
        with fields.located(source, "name"):
            for start in range(0, len(ordered), _BLOCK):
                block = ordered[start : start + _BLOCK]
                named = None
                if len(ordered) > 2 * _BLOCK and not any(field.is_required for field in block):
                    names = frozenset(name for field in block for name in members.spellings[field])
                    named = f"not {source.constant(names)}.isdisjoint(value)"
                with fields.when(source, named):
                    for field in block:
                        self._member(field, members)
        source.line(f"if value: {source.constant(members)}.check_rest(value)")

    def _member(self, field: FieldDescriptor, members: readers.Members) -> None:
        source = self._source
        absent = "ABSENT" if takes_null(field) else "None"
        first, *second = map(source.literal, members.spellings[field])
        source.line(f"name = {first}", f"x = value.pop(name, {'ABSENT' if second else absent})")
        if second:
            source.line(f"if x is ABSENT: name = {second[0]}; x = value.pop(name, {absent})")
        with source.block(f"if x is not {absent}"):
            if oneof := field.containing_oneof:
                chosen = _chosen(oneof)
                refusal = f"second_of_oneof({source.literal(oneof.name)}, {chosen})"
                source.line(f"if {chosen} is not None: raise {refusal}", f"{chosen} = name")
            self._fields.emit(field)
        if field.is_required:
            source.line(f"else: raise {source.constant(members)}.missing(name, value)")

    def _write_any(self, value: object, out: list[bytes], depth: int, pool: DescriptorPool) -> None:
        if type(value) is not dict:
            raise expected('an object with "@type"', value)
        if not value:
            return
        url, message = well_known.read_any(value, pool)
        write = self.of(message)
        # Libraries differ on whether an Empty is given under "value".
        if special_form(message) or (message.full_name == "google.protobuf.Empty" and "value" in value):
            if "value" not in value or (len(value) > 1 and not self._ignore_unknown_fields):
                raise InvalidValue(f'an Any that holds a {message.full_name} has just "@type" and "value"')
            try:
                payload = write(value["value"], [], depth + 1)
            except InvalidValue as error:
                raise error.under("value") from None
        else:
            payload = write(value, [], depth + 1)
        out.append(wire.delimited(1, url.encode()))
        if payload:
            out.append(wire.delimited(2, payload))


def _chosen(oneof: OneofDescriptor) -> str:
    """The variable that tells which member, if any, has set a oneof."""
    return f"chosen_{oneof.index}"
