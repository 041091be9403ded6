"""Source that checks the JSON value in the variable `x` as one field's, and appends its bytes to `out`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from struct import Struct

from google.protobuf.descriptor import Descriptor, EnumDescriptor, FieldDescriptor

from sidecar import varints
from sidecar.codec.protobuf import large_items, readers, wire
from sidecar.codec.protobuf.descriptors import is_map
from sidecar.codec.source import Source
from sidecar.codec.values import expected
from sidecar.errors import InvalidValue


def _index_of(item: object, items: list[object]) -> int:
    """The index of a refused item, which saves loops from counting. An earlier copy would fail first."""
    return next(index for index, other in enumerate(items) if other is item)


HELPERS = wire.HELPERS | {
    "LAST": varints.LAST,
    "MORE": varints.MORE,
    "InvalidValue": InvalidValue,
    "large_threads": large_items.large_threads,
    "expected": expected,
    "index_of": _index_of,
    "join": b"".join,
    "paced": large_items.paced,
    "packed": wire.packed,
    "read_bool_key": readers.read_bool_key,
    "read_enum": readers.read_enum,
    "read_integer_key": readers.read_integer_key,
    "varint": varints.varint,
}


@contextmanager
def when(source: Source, condition: str | None) -> Iterator[None]:
    with source.block(f"if {condition}") if condition else nullcontext():
        yield


@contextmanager
def located(source: Source, step: str) -> Iterator[None]:
    with source.block("try"):
        yield
    source.line(f"except InvalidValue as error: raise error.under({step})")


def _each(elements: str) -> str:
    return f"(paced({elements}, out) if large_threads else {elements})"


class Fields:
    """`writer_name` names the function for a message, given whether its value comes as a Struct."""

    def __init__(self, source: Source, writer_name: Callable[[Descriptor, bool], str]) -> None:
        self._source = source
        self._writer_name = writer_name
        self._enum_numbers: dict[EnumDescriptor, dict[str, int]] = {}

    def emit(self, field: FieldDescriptor, *, shaped: bool = False) -> None:
        if is_map(field):
            self._map(field, shaped)
        elif field.is_packed:
            self._packed(field)
        elif field.is_repeated:
            with self._each_item():
                self._value(field, "out", shaped)
        else:
            self._value(field, "out", shaped, skip_default=not field.has_presence)

    @contextmanager
    def _each_item(self) -> Iterator[None]:
        source = self._source
        source.line("if type(x) is not list: raise expected('an array', x)", "items = x")
        with located(source, "index_of(item, items)"), source.block(f"for item in {_each('items')}"):
            source.line("x = item")
            yield

    def _packed(self, field: FieldDescriptor) -> None:
        source, scalar = self._source, self._scalar(field)
        source.line("numbers = []")
        with self._each_item():
            source.line(*scalar.checks, f"numbers.append({scalar.number})")
        with source.block("if numbers"):
            source.line(f"x = packed(numbers, {scalar.fixed!r})")
            self._delimited(field, "out")

    def _map(self, field: FieldDescriptor, shaped: bool) -> None:
        source = self._source
        assert field.message_type is not None
        key, value = field.message_type.fields
        read_key = {key.TYPE_STRING: "key", key.TYPE_BOOL: "read_bool_key(key)"}
        source.line("if type(x) is not dict: raise expected('an object', x)")
        with located(source, "key"), source.block(f"for key, item in {_each('x.items()')}"):
            source.line("entry = []", f"x = {read_key.get(key.type, 'read_integer_key(key)')}")
            self._value(key, "entry", False)
            source.line("x = item")
            self._value(value, "entry", shaped, deeper=2)
            source.line("x = join(entry)")
            self._delimited(field, "out")

    def _value(
        self, field: FieldDescriptor, out: str, shaped: bool, *, skip_default: bool = False, deeper: int = 1
    ) -> None:
        source = self._source
        if field.message_type is not None:
            source.line(f"x = {self._writer_name(field.message_type, shaped)}(x, [], depth + {deeper})")
            if field.type == field.TYPE_GROUP:
                start, end = (wire.tag(field.number, edge) for edge in (wire.START_GROUP, wire.END_GROUP))
                source.line(f"{out} += {start!r}, x, {end!r}")
            else:
                self._delimited(field, out)
            return
        scalar = self._scalar(field)
        source.line(*scalar.checks)
        if scalar.number is None:
            self._delimited(field, out, skip_empty=skip_default)
            return
        tag = wire.tag(field.number, scalar.wire_type)
        with when(source, scalar.is_set if skip_default else None):
            if scalar.fixed:
                pack = source.constant(Struct(f"<{len(tag)}s{scalar.fixed}").pack)
                source.line(f"{out}.append({pack}({tag!r}, x))")
            elif field.type == field.TYPE_BOOL:
                true, false = tag + b"\x01", tag + b"\x00"
                source.line(f"{out}.append({true!r}{'' if skip_default else f' if x else {false!r}'})")
            else:
                self._varint(field, out, tag, scalar.number)

    def _scalar(self, field: FieldDescriptor) -> wire.Scalar:
        if (enum := field.enum_type) is None:
            return wire.SCALARS[field.type]
        if enum not in self._enum_numbers:
            self._enum_numbers[enum] = {known.name: known.number for known in enum.values}
        numbers, described = self._source.constant(self._enum_numbers[enum]), self._source.constant(enum)
        check = f"try: x = {numbers}[x]", f"except (KeyError, TypeError): x = read_enum(x, {described})"
        return wire.Scalar(check, wire.TWOS_COMPLEMENT)

    def _varint(self, field: FieldDescriptor, out: str, tag: bytes, number: str) -> None:
        source = self._source
        source.line(f"n = {number}")
        if has_table := len(tag) == 1:  # tables are kept only for these few tags
            source.line(f"if n < 128: {out}.append({source.constant(wire.short_heads(tag))}[n])")
        source.line(
            f"{'elif' if has_table else 'if'} n < {2**14}: {out}.append({tag!r}); {out}.append(LAST[n])"
        )
        if field.cpp_type in (field.CPPTYPE_INT64, field.CPPTYPE_UINT64):  # often a time in milliseconds
            parts = f"{tag!r}, MORE[n & 16383], MORE[n >> 14 & 16383], LAST[high]"
            source.line(f"elif 0 < (high := n >> 28) < {2**14}: {out} += {parts}")
        source.line(f"else: {out} += {tag!r}, varint(n)")

    def _delimited(self, field: FieldDescriptor, out: str, *, skip_empty: bool = False) -> None:
        source, tag = self._source, wire.tag(field.number, wire.DELIMITED)
        with when(source, "x" if skip_empty else None):
            source.line("n = len(x)")
            head = f"{tag!r} + varint(n)"
            if len(tag) == 1:
                head = f"{source.constant(wire.short_heads(tag))}[n] if n < 128 else {head}"
            source.line(f"{out}.append({head})", f"{out}.append(x)")
