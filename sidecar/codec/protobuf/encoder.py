"""Generates one function for each message, which checks a JSON value and writes its wire bytes in one pass.

Fields are written in the order of their numbers, as protoc writes them. In the generated code, `value` is the
message's JSON, from which each field takes its member; `x` is the value at hand; `out` gathers the bytes.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from decimal import Decimal
from struct import Struct
from threading import Lock

from google.protobuf.descriptor import Descriptor, EnumDescriptor, FieldDescriptor, OneofDescriptor
from google.protobuf.descriptor_pool import DescriptorPool

from sidecar.codec.protobuf import readers, well_known, wire
from sidecar.codec.protobuf.descriptors import is_map
from sidecar.codec.protobuf.well_known import special_form
from sidecar.codec.scalars import varint
from sidecar.codec.source import Source
from sidecar.codec.values import expected
from sidecar.errors import Misfit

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


def _too_deep() -> Misfit:
    return Misfit(
        f"nested too deeply; Protobuf's readers stop at {MAX_NESTED_MESSAGES} messages, map entries included"
    )


def _index_of(item: object, items: list[object]) -> int:
    """Found only on failure, which saves counting. Had the same object come earlier, it would have failed."""
    return next(index for index, other in enumerate(items) if other is item)


_HELPERS = wire.HELPERS | {
    "ABSENT": object(),
    "Decimal": Decimal,
    "Misfit": Misfit,
    "expected": expected,
    "index_of": _index_of,
    "join": b"".join,
    "packed": wire.packed,
    "read_bool_key": readers.read_bool_key,
    "read_duration": well_known.read_duration,
    "read_enum": readers.read_enum,
    "read_field_mask": well_known.read_field_mask,
    "read_integer_key": readers.read_integer_key,
    "read_timestamp": well_known.read_timestamp,
    "second_of_oneof": readers.second_of_oneof,
    "too_deep": _too_deep,
    "varint": varint,
}


class Writers:
    """The writers of one schema's messages. That of a message inside an Any is made when it is first met."""

    def __init__(self, ignore_unknown_fields: bool) -> None:
        self._ignore_unknown_fields = ignore_unknown_fields
        self._source = Source(_HELPERS | {"write_any": self._write_any})
        self._names: dict[Descriptor, str] = {}
        self._pending: list[Descriptor] = []
        self._ready: dict[Descriptor, Writer] = {}
        self._enum_numbers: dict[EnumDescriptor, dict[str, int]] = {}
        self._lock = Lock()

    def of(self, message: Descriptor) -> Writer:
        if message not in self._ready:
            with self._lock:
                name = self._name(message)
                while self._pending:  # not recursion, since a chain of messages may be of any length
                    self._function(self._pending.pop())
                self._ready[message] = self._source.compile()[name]
        return self._ready[message]

    def _name(self, message: Descriptor) -> str:
        if message not in self._names:
            self._names[message] = self._source.fresh("write")
            self._pending.append(message)
        return self._names[message]

    def _function(self, message: Descriptor) -> None:
        source = self._source
        with source.function(self._names[message], "value", "out", "depth"):
            source.line(f"if depth >= {MAX_NESTED_MESSAGES}: raise too_deep()")
            if form := special_form(message):
                self._special(message, form)
            else:
                self._object(message)
            source.line("return join(out)")

    def _special(self, message: Descriptor, form: str) -> None:
        source = self._source
        if form == "Any":
            source.line(f"write_any(value, out, depth, {source.constant(message.file.pool)})")
        elif form == "Value":
            source.line("x = value")
            for position, (name, test) in enumerate(_VALUE_TESTS.items()):
                with source.block(f"{'elif' if position else 'if'} {test}"):
                    self._field(message.fields_by_name[name])
        elif form in ("Timestamp", "Duration"):
            source.line(f"x, nanos = {'read_timestamp' if form == 'Timestamp' else 'read_duration'}(value)")
            self._field(message.fields[0])
            source.line("x = nanos")
            self._field(message.fields[1])
        else:  # written as its only field
            source.line("x = read_field_mask(value)" if form == "FieldMask" else "x = value")
            self._field(message.fields[0])

    def _object(self, message: Descriptor) -> None:
        source = self._source
        members = readers.Members(message, self._ignore_unknown_fields)
        what = source.literal(f"an object ({message.full_name})")
        source.line(f"if type(value) is not dict: raise expected({what}, value)")
        # For each oneof, a variable that holds the name of the member that set it.
        oneofs = {oneof: source.fresh("chosen") for oneof in message.oneofs if len(oneof.fields) > 1}
        source.line(*(f"{chosen} = None" for chosen in oneofs.values()))
        fields = list(members.spellings)
        with self._located("name"):
            for start in range(0, len(fields), _BLOCK):
                block = fields[start : start + _BLOCK]
                skippable = len(fields) > 2 * _BLOCK and not any(field.is_required for field in block)
                names = frozenset(name for field in block for name in members.spellings[field])
                with self._when(f"not {source.constant(names)}.isdisjoint(value)" if skippable else None):
                    for field in block:
                        self._member(field, members, oneofs)
        source.line(f"if value: {source.constant(members)}.check_rest(value)")

    def _member(
        self, field: FieldDescriptor, members: readers.Members, oneofs: dict[OneofDescriptor, str]
    ) -> None:
        source = self._source
        absent = "ABSENT" if _takes_null(field) else "None"
        first, *second = map(source.literal, members.spellings[field])
        source.line(f"name = {first}", f"x = value.pop(name, {'ABSENT' if second else absent})")
        if second:
            with source.block("if x is ABSENT"):
                source.line(f"name = {second[0]}", f"x = value.pop(name, {absent})")
        if field.is_required:
            source.line(f"if x is {absent}: raise {source.constant(members)}.missing(name, value)")
        with source.block(f"if x is not {absent}"):
            if (oneof := field.containing_oneof) and (chosen := oneofs.get(oneof)):
                refusal = f"second_of_oneof({source.literal(oneof.name)}, {chosen})"
                source.line(f"if {chosen} is not None: raise {refusal}", f"{chosen} = name")
            self._field(field)

    def _field(self, field: FieldDescriptor) -> None:
        if is_map(field):
            self._map(field)
        elif field.is_repeated:
            self._repeated(field)
        else:
            self._value(field, "out", skip_default=not field.has_presence)

    def _repeated(self, field: FieldDescriptor) -> None:
        source = self._source
        source.line("if type(x) is not list: raise expected('an array', x)", "items = x")
        if field.is_packed:
            source.line("numbers = []")
        with self._located("index_of(item, items)"), source.block("for item in items"):
            source.line("x = item")
            if not field.is_packed:
                self._value(field, "out")
                return
            scalar = self._scalar(field)
            source.line(*scalar.checks, f"numbers.append({scalar.number})")
        with source.block("if numbers"):
            source.line(f"x = packed(numbers, {scalar.fixed!r})")
            self._delimited("out", wire.tag(field.number, wire.DELIMITED))

    def _map(self, field: FieldDescriptor) -> None:
        source = self._source
        assert field.message_type is not None
        key, value = field.message_type.fields
        read_key = {key.TYPE_STRING: "key", key.TYPE_BOOL: "read_bool_key(key)"}
        source.line("if type(x) is not dict: raise expected('an object', x)")
        with self._located("key"), source.block("for key, item in x.items()"):
            source.line("entry = []", f"x = {read_key.get(key.type, 'read_integer_key(key)')}")
            self._value(key, "entry")
            source.line("x = item")
            self._value(value, "entry", deeper=2)
            source.line("x = join(entry)")
            self._delimited("out", wire.tag(field.number, wire.DELIMITED))

    def _value(
        self, field: FieldDescriptor, out: str, *, skip_default: bool = False, deeper: int = 1
    ) -> None:
        """Checks `x` as one value of the field's type, and appends it to the list named `out`."""
        source = self._source
        if field.message_type is not None:
            source.line(f"x = {self._name(field.message_type)}(x, [], depth + {deeper})")
            if field.type == field.TYPE_GROUP:
                start, end = (wire.tag(field.number, edge) for edge in (wire.START_GROUP, wire.END_GROUP))
                source.line(f"{out} += {start!r}, x, {end!r}")
            else:
                self._delimited(out, wire.tag(field.number, wire.DELIMITED))
            return
        scalar = self._scalar(field)
        tag = wire.tag(field.number, scalar.wire_type)
        source.line(*scalar.checks)
        with self._when(scalar.is_set if skip_default else None):
            if scalar.fixed:
                pack = source.constant(Struct(f"<{scalar.fixed}").pack)
                source.line(f"{out}.append({tag!r})", f"{out}.append({pack}(x))")
            elif scalar.number:
                self._varint(out, tag, scalar.number)
            else:
                self._delimited(out, tag)

    def _scalar(self, field: FieldDescriptor) -> wire.Scalar:
        if (enum := field.enum_type) is None:
            return wire.SCALARS[field.type]
        if enum not in self._enum_numbers:
            self._enum_numbers[enum] = {known.name: known.number for known in enum.values}
        numbers, described = self._source.constant(self._enum_numbers[enum]), self._source.constant(enum)
        check = f"x = {numbers}[x] if type(x) is str and x in {numbers} else read_enum(x, {described})"
        return wire.Scalar((check,), wire.TWOS_COMPLEMENT)

    def _delimited(self, out: str, tag: bytes) -> None:
        self._varint(out, tag, "len(x)")
        self._source.line(f"{out}.append(x)")

    def _varint(self, out: str, tag: bytes, number: str) -> None:
        source = self._source
        if len(tag) > 1:  # tables are kept only for the few tags of one byte
            source.line(f"{out}.append({tag!r})")
            tag = b""
        short = source.constant(wire.short_varints(tag))
        long = f"{tag!r} + varint(n)" if tag else "varint(n)"
        source.line(f"n = {number}", f"{out}.append({short}[n] if n < 128 else {long})")

    @contextmanager
    def _when(self, condition: str | None) -> Iterator[None]:
        with self._source.block(f"if {condition}") if condition else nullcontext():
            yield

    @contextmanager
    def _located(self, step: str) -> Iterator[None]:
        with self._source.block("try"):
            yield
        self._source.line(f"except Misfit as misfit: raise misfit.under({step})")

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
                raise Misfit(f'an Any that holds a {message.full_name} has just "@type" and "value"')
            try:
                payload = write(value["value"], [], depth + 1)
            except Misfit as misfit:
                raise misfit.under("value") from None
        else:
            payload = write(value, [], depth + 1)
        out.append(wire.delimited(1, url.encode()))
        if payload:
            out.append(wire.delimited(2, payload))


def _takes_null(field: FieldDescriptor) -> bool:
    """Whether null is a value of the field, and does not just leave it unset."""
    if field.is_repeated:
        return False
    if field.enum_type is not None:
        return field.enum_type.full_name == readers.NULL_VALUE
    return special_form(field.message_type) == "Value"
