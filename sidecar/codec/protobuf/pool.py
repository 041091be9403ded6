"""Descriptors to a pool. A pool has rules that Java's readers lack, so what breaks them is adapted first."""

from collections import Counter
from collections.abc import Container, Iterator
from graphlib import CycleError, TopologicalSorter

from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    EnumDescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
    FileDescriptorSet,
)
from google.protobuf.descriptor_pool import DescriptorPool

from sidecar.errors import BadSchema, quote

Scope = FileDescriptorProto | DescriptorProto

_WRAPPED_ENUM = "Enum_"


def pool_of(files: FileDescriptorSet) -> DescriptorPool:
    """A pool for these files alone, since a pool refuses a changed file of the same name."""
    pool = DescriptorPool()
    by_name = {file.name: file for file in FileDescriptorSet(file=files.file).file}  # copies
    try:
        _adapt(list(by_name.values()))
        # Pulsar's Java client lists the files in no particular order.
        for name in TopologicalSorter({file.name: file.dependency for file in files.file}).static_order():
            if name not in by_name:
                raise BadSchema(f"the Protobuf schema lacks its import {quote(name)}")
            pool.Add(by_name[name])
    except (CycleError, TypeError) as error:
        raise BadSchema(f"the Protobuf schema is not valid: {quote(error.args[0], 300)}") from None
    return pool


def messages_in(scope: Scope) -> list[DescriptorProto]:
    return list(scope.nested_type if isinstance(scope, DescriptorProto) else scope.message_type)


def fields_in(scope: Scope) -> list[FieldDescriptorProto]:
    return [*(scope.field if isinstance(scope, DescriptorProto) else ()), *scope.extension]


def _scopes(scope: Scope, name: str) -> Iterator[tuple[str, Scope]]:
    yield name, scope
    for message in messages_in(scope):
        yield from _scopes(message, f"{name}.{message.name}")


def _adapt(files: list[FileDescriptorProto]) -> None:
    scopes = [
        (name, scope, file.syntax == "proto3")
        for file in files
        for name, scope in _scopes(file, f".{file.package}" if file.package else "")
    ]
    enums = {f"{name}.{enum.name}": enum for name, scope, _ in scopes for enum in scope.enum_type}
    types = {*enums, *(name for name, _, _ in scopes)}
    taken = types | {f"{name}.{field.name}" for name, scope, _ in scopes for field in scope.extension}
    wrapped, nonzero = set(), set()
    for name, scope, proto3 in scopes:
        for enum in list(scope.enum_type):
            if proto3 and (not enum.value or enum.value[0].number):
                nonzero.add(f"{name}.{enum.name}")
                _start_at_zero(enum)
            values = {f"{name}.{value.name}" for value in enum.value}
            if taken.isdisjoint(values):
                taken |= values
            else:
                wrapped.add(f"{name}.{enum.name}")
                _wrap(enum, scope)
    for name, scope, proto3 in scopes:
        for field in fields_in(scope):
            target = _resolve(field.type_name, name, types)
            if target in wrapped:
                field.type_name = f"{target}.{_WRAPPED_ENUM}"
            if proto3 and (target in nonzero or field.HasField("default_value")):
                _write_zero_out(field, scope)
        if isinstance(scope, DescriptorProto):
            _check(scope)
            _separate_json_names(scope)


def _resolve(type_name: str, scope: str, types: Container[str]) -> str:
    """protoc writes full names, but Java's descriptors may keep a name as the text had it."""
    if not type_name or type_name.startswith("."):
        return type_name
    while scope and f"{scope}.{type_name}" not in types:
        scope = scope.rpartition(".")[0]
    return f"{scope}.{type_name}"


def _start_at_zero(enum: EnumDescriptorProto) -> None:
    if all(value.number for value in enum.value):
        enum.value.add(name=f"UNKNOWN_ENUM_VALUE_{enum.name}_0", number=0)  # as Java calls it
    enum.value.sort(key=lambda value: value.number != 0)


def _wrap(enum: EnumDescriptorProto, scope: Scope) -> None:
    """A value's name belongs to the scope around its enum, so a message around the enum ends a clash."""
    siblings = scope.nested_type if isinstance(scope, DescriptorProto) else scope.message_type
    siblings.add(name=enum.name, enum_type=[enum]).enum_type[0].name = _WRAPPED_ENUM
    scope.enum_type.remove(enum)


def _write_zero_out(field: FieldDescriptorProto, scope: Scope) -> None:
    """Java reads an absent field as its default or its enum's first value, which here is not zero."""
    field.ClearField("default_value")
    is_plain = (
        field.label != field.LABEL_REPEATED and not field.extendee and not field.HasField("oneof_index")
    )
    if is_plain and isinstance(scope, DescriptorProto) and not scope.options.map_entry:
        field.proto3_optional, field.oneof_index = True, len(scope.oneof_decl)
        scope.oneof_decl.add(name=f"_optional_{field.number}")


def _separate_json_names(message: DescriptorProto) -> None:
    """Fields such as user_id and userId, which share a JSON name, each go by their declared name."""
    json_names = [field.json_name or _camel_case(field.name) for field in message.field]
    uses = Counter(json_names)
    for field, json_name in zip(message.field, json_names, strict=True):
        field.json_name = field.name if uses[json_name] > 1 else json_name
    message.options.deprecated_legacy_json_field_conflicts = True


def _camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word[:1].upper() + word[1:] for word in rest)


def _check(message: DescriptorProto) -> None:
    """Refuses what a pool would take and the encoder could not use."""
    if message.options.map_entry and [field.number for field in message.field] != [1, 2]:
        raise BadSchema(f"the map entry {message.name!r} must have a key numbered 1 and a value numbered 2")
    if not all(isinstance(field.json_name, str) for field in message.field):
        raise BadSchema(f"the message {message.name!r} has a json_name that is not UTF-8")
