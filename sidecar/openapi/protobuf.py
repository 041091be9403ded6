"""The type of a Protobuf schema's first message, by the proto3 JSON mapping."""

from collections.abc import Iterable, Iterator

from google.protobuf.descriptor import Descriptor, EnumDescriptor, FieldDescriptor

from sidecar.codec.protobuf.descriptors import is_map, messages_of
from sidecar.codec.protobuf.readers import NULL_VALUE, Members
from sidecar.codec.protobuf.well_known import WRAPPERS, special_form
from sidecar.config import TopicSettings
from sidecar.core import Schema
from sidecar.openapi import scalars
from sidecar.openapi.derived import Derived
from sidecar.openapi.types import (
    Components,
    Type,
    array_of,
    checked,
    is_plain,
    map_of,
    object_of,
    one_of_names,
    untyped,
)

_F = FieldDescriptor
_MASK_PATH = "[A-Za-z0-9]+([.][A-Za-z0-9]+)*"


def _signed(bits: int) -> str:
    return f"0|{scalars.digits_up_to(2 ** (bits - 1) - 1)}|-{scalars.digits_up_to(2 ** (bits - 1))}"


def _unsigned(bits: int) -> str:
    return f"0|{scalars.digits_up_to(2**bits - 1)}"


_SCALARS = {
    _F.CPPTYPE_BOOL: scalars.BOOLEAN,
    _F.CPPTYPE_INT32: scalars.INT32,
    _F.CPPTYPE_INT64: scalars.INT64,
    _F.CPPTYPE_UINT32: scalars.integer(0, 2**32 - 1),
    _F.CPPTYPE_UINT64: scalars.text(_unsigned(64), description="An unsigned 64-bit integer."),
    _F.CPPTYPE_FLOAT: scalars.real("float"),
    _F.CPPTYPE_DOUBLE: scalars.real("double"),
    _F.CPPTYPE_STRING: scalars.STRING,
}
_MAP_KEYS = {
    _F.CPPTYPE_BOOL: "true|false",
    _F.CPPTYPE_INT32: _signed(32),
    _F.CPPTYPE_INT64: _signed(64),
    _F.CPPTYPE_UINT32: _unsigned(32),
    _F.CPPTYPE_UINT64: _unsigned(64),
}
_FREE_OBJECT: Type = {"type": "object", "additionalProperties": True}
_WELL_KNOWN = {
    # An offset must not carry it out of the years 1 to 9999.
    "Timestamp": checked(scalars.TIMESTAMP, {"not": {"pattern": "^(0001-01-01T.*[+]|9999-12-31T.*-)"}}),
    "Duration": scalars.text(
        f"-?(0|{scalars.digits_up_to(315_576_000_000)})([.][0-9]{{1,9}})?s", description="Seconds, like 1.5s."
    ),
    "FieldMask": scalars.text(
        f"({_MASK_PATH}(,{_MASK_PATH})*)?", description="Paths, like user.displayName,photo."
    ),
    "Struct": _FREE_OBJECT,
    "ListValue": array_of(untyped()),
    "Value": untyped(),
}


def derive(
    schema: Schema, settings: TopicSettings, components: Components, prefix: str, name: str
) -> Derived:
    messages = messages_of(schema)
    root, _ = messages.named(None)
    files = [root.file.pool.FindFileByName(file.name) for file in messages.files.file]
    declared = [message for file in files for message in _within(file.message_types_by_name.values())]
    return Derived(_Deriver(root, declared, components, prefix, name).message(root))


class _Deriver:
    def __init__(
        self, root: Descriptor, declared: list[Descriptor], components: Components, prefix: str, name: str
    ) -> None:
        self._root, self._declared = root, declared
        self._components, self._prefix, self._root_name = components, prefix, name

    def message(self, message: Descriptor) -> Type:
        form = special_form(message)
        if form in WRAPPERS:
            return self._single(message.fields[0])
        if form == "Any":
            rules = self._components.define(message, f"{self._prefix} Any", self._any)
            return checked(_FREE_OBJECT | {"description": "A message's members, and its `@type`."}, rules)
        if form:
            return _WELL_KNOWN[form]
        name = self._root_name if message is self._root else self._name(message)
        return self._components.define(message, name, lambda: self._object(message, {}))

    def _name(self, declared: Descriptor | EnumDescriptor) -> str:
        return f"{self._prefix} {declared.full_name.removeprefix(declared.file.package)}"

    def _object(self, message: Descriptor, extra: dict[str, Type]) -> Type:
        spellings = Members(message).spellings
        names = {field: next(filter(is_plain, each), each[0]) for field, each in spellings.items()}
        members = {name: self._field(field) for field, name in names.items()} | extra
        required = {name: None for field, name in names.items() if field.is_required}
        type = object_of(members, required | dict.fromkeys(extra))
        oneofs = [[names[field] for field in oneof.fields if field in names] for oneof in message.oneofs]
        rules = [_at_most_one(oneof) for oneof in oneofs if len(oneof) > 1]
        return checked(type, {"allOf": rules}) if rules else type

    def _field(self, field: FieldDescriptor) -> Type:
        self._components.spend(1)
        if field.message_type is None or not is_map(field):
            return array_of(self._single(field)) if field.is_repeated else self._single(field)
        key, value = field.message_type.fields
        pattern = _MAP_KEYS.get(key.cpp_type)
        return checked(
            map_of(self._single(value)), {"propertyNames": scalars.text(pattern)} if pattern else {}
        )

    def _single(self, field: FieldDescriptor) -> Type:
        if field.message_type is not None:
            return self.message(field.message_type)
        if (enum := field.enum_type) is None:
            return scalars.base64() if field.type == field.TYPE_BYTES else _SCALARS[field.cpp_type]
        if enum.full_name == NULL_VALUE:
            return untyped({"type": "null"})
        return self._components.define(
            enum, self._name(enum), lambda: one_of_names([value.name for value in enum.values])
        )

    def _any(self) -> Type:
        choices = []
        for message in self._declared:
            url = {"@type": one_of_names([f"type.googleapis.com/{message.full_name}"])}
            if special_form(message):
                choices.append(object_of(url | {"value": self.message(message)}, ["@type", "value"]))
            elif message.file.name != "google/protobuf/descriptor.proto":  # imported for options alone
                choices.append(self._object(message, url))
        return untyped({"anyOf": choices})


def _within(messages: Iterable[Descriptor]) -> Iterator[Descriptor]:
    for message in messages:
        if not message.GetOptions().map_entry:
            yield message
            yield from _within(message.nested_types)


def _at_most_one(names: list[str]) -> Type:
    each = [{"required": [name]} for name in names]
    return {"oneOf": [*each, {"not": {"anyOf": each}}]}
