"""A schema's messages, found by name or by Confluent's indexes, from .proto text or Pulsar's definition."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter

import msgspec
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

from sidecar.codec.protobuf.protoc import run_protoc
from sidecar.codec.protobuf.text import restore_map_entries
from sidecar.core import Format, Schema
from sidecar.errors import BadSchema, Refused, quote, suggest

Indexes = tuple[int, ...]

_CACHED_SCHEMAS = 32
_SHOWN_NAMES = 20


class NativeDefinition(msgspec.Struct, rename="camel"):
    """Pulsar's PROTOBUF_NATIVE schema."""

    file_descriptor_set: bytes
    root_message_type_name: str
    root_file_descriptor_name: str


class Messages:
    """The messages that a record may be. The first is the default."""

    def __init__(self, files: FileDescriptorSet, paths: dict[str, Indexes]) -> None:
        self.files = files
        self._paths = paths
        self._pool = _pool_of(files)

    def named(self, name: str | None) -> tuple[Descriptor, Indexes]:
        name = next(iter(self._paths)) if name is None else name.removeprefix(".")
        if name not in self._paths:
            raise Refused(
                f"the schema has no message {quote(name)} to write; it offers {listed(list(self._paths))}",
                remedy=suggest(name, self._paths),
            )
        return self._pool.FindMessageTypeByName(name), self._paths[name]

    def at(self, indexes: Indexes) -> Descriptor:
        for name, path in self._paths.items():
            if path == indexes or not indexes:
                return self.named(name)[0]
        raise BadSchema(f"the schema has no message at the indexes {list(indexes[:_SHOWN_NAMES])}")


def listed(names: list[str]) -> str:
    more = f" and {len(names) - _SHOWN_NAMES} more" if len(names) > _SHOWN_NAMES else ""
    return ", ".join(map(quote, names[:_SHOWN_NAMES])) + more


def is_map(field: FieldDescriptor) -> bool:
    return field.is_repeated and field.message_type is not None and field.message_type.GetOptions().map_entry


def messages_of(schema: Schema) -> Messages:
    # Without its id and subject, the same text is compiled once for every topic that uses it.
    return _load(Schema(schema.format, schema.text, schema.references))


@lru_cache(_CACHED_SCHEMAS)
def _load(schema: Schema) -> Messages:
    return _from_native(schema.text) if schema.format is Format.PROTOBUF_NATIVE else _from_source(schema)


def _from_source(schema: Schema) -> Messages:
    files = run_protoc(schema)
    root = files.file[-1]
    # Indexes count the messages that the text declares, so they are taken before its entries become maps.
    paths = dict(_declared(root.message_type, root.package, ()))
    for file in files.file:
        restore_map_entries(file.message_type)
    writable = dict(_declared(root.message_type, root.package, ()))
    if not writable:
        raise BadSchema("the Protobuf schema declares no message")
    return Messages(files, {name: paths[name] for name in writable})


def _from_native(text: str) -> Messages:
    try:
        definition = msgspec.json.decode(text, type=NativeDefinition)
        files = FileDescriptorSet.FromString(definition.file_descriptor_set)
    except (msgspec.DecodeError, DecodeError, RecursionError) as error:
        raise BadSchema(f"the PROTOBUF_NATIVE definition cannot be read: {error}") from None
    # A Pulsar payload carries no indexes, so readers take every record for the root message.
    name, file_name = definition.root_message_type_name, definition.root_file_descriptor_name
    for file in files.file:
        if file.name == file_name and name in (paths := dict(_declared(file.message_type, file.package, ()))):
            return Messages(files, {name: paths[name]})
    raise BadSchema(f"the PROTOBUF_NATIVE definition has no message {quote(name)} in {quote(file_name)}")


def _declared(
    messages: Iterable[DescriptorProto], scope: str, path: Indexes
) -> Iterator[tuple[str, Indexes]]:
    for index, message in enumerate(message for message in messages if not message.options.map_entry):
        name = f"{scope}.{message.name}" if scope else message.name
        yield name, (*path, index)
        yield from _declared(message.nested_type, name, (*path, index))


def _pool_of(files: FileDescriptorSet) -> DescriptorPool:
    """A pool of its own, since one refuses a changed file of the same name."""
    pool = DescriptorPool()
    by_name: dict[str, FileDescriptorProto] = {file.name: file for file in files.file}
    try:
        # Pulsar's Java client lists the files in no particular order.
        for name in TopologicalSorter({file.name: file.dependency for file in files.file}).static_order():
            if name not in by_name:
                raise BadSchema(f"the Protobuf schema lacks its import {quote(name)}")
            _check(by_name[name].message_type)
            pool.Add(by_name[name])
    except (CycleError, TypeError) as error:
        raise BadSchema(f"the Protobuf schema is not valid: {quote(error.args[0], 300)}") from None
    return pool


def _check(messages: Iterable[DescriptorProto]) -> None:
    """Refuses what a pool would take and the encoder could not use."""
    for message in messages:
        if message.options.map_entry and [field.number for field in message.field] != [1, 2]:
            raise BadSchema(
                f"the map entry {message.name!r} must have a key numbered 1 and a value numbered 2"
            )
        if not all(isinstance(field.json_name, str) for field in message.field):
            raise BadSchema(f"the message {message.name!r} has a json_name that is not UTF-8")
        _check(message.nested_type)
