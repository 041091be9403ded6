"""A schema's messages, found by name or by Confluent's indexes, from .proto text or Pulsar's definition."""

from base64 import b64decode
from collections.abc import Iterator
from weakref import WeakValueDictionary

import msgspec
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.message import DecodeError

from sidecar.codec.protobuf.imports import references_of
from sidecar.codec.protobuf.pool import Scope, fields_in, messages_in, pool_of
from sidecar.codec.protobuf.protoc import run_protoc
from sidecar.codec.protobuf.text import restore_map_entries
from sidecar.core import Format, Schema
from sidecar.errors import BadSchema, Refused, quote, suggest

Indexes = tuple[int, ...]

_SHOWN_NAMES = 20


class NativeDefinition(msgspec.Struct, rename="camel"):
    """Pulsar's PROTOBUF_NATIVE schema."""

    file_descriptor_set: bytes
    root_message_type_name: str
    root_file_descriptor_name: str


class Messages:
    """The messages that a record may be. The first is the default."""

    def __init__(
        self, files: FileDescriptorSet, paths: dict[str, Indexes], paths_with_groups: dict[str, Indexes]
    ) -> None:
        self.files = files
        self._paths = paths
        self._paths_with_groups = paths_with_groups  # as release 0.1.0 counted them
        self._pool = pool_of(files)

    def named(self, name: str | None) -> tuple[Descriptor, Indexes]:
        name = next(iter(self._paths)) if name is None else name.removeprefix(".")
        if name not in self._paths:
            raise Refused(
                f"the schema has no message {quote(name)} to write; it offers {listed(list(self._paths))}",
                remedy=suggest(name, self._paths),
            )
        return self._pool.FindMessageTypeByName(name), self._paths[name]

    def candidates(self, indexes: Indexes) -> list[Descriptor]:
        """The message that Java means by these indexes, then any other that they mean if groups count."""
        names = [
            name
            for paths in (self._paths, self._paths_with_groups)
            for name, path in paths.items()
            if path == indexes
        ]
        if not indexes:
            return [self.named(None)[0]]
        if not names:
            raise BadSchema(f"the schema has no message at the indexes {list(indexes[:_SHOWN_NAMES])}")
        return [self._pool.FindMessageTypeByName(name) for name in dict.fromkeys(names)]


# Codecs keep theirs alive, so that a descriptor pool is freed with the last codec that is charged for it.
_in_use: WeakValueDictionary[Schema, Messages] = WeakValueDictionary()


def listed(names: list[str]) -> str:
    more = f" and {len(names) - _SHOWN_NAMES} more" if len(names) > _SHOWN_NAMES else ""
    return ", ".join(map(quote, names[:_SHOWN_NAMES])) + more


def is_map(field: FieldDescriptor) -> bool:
    return field.is_repeated and field.message_type is not None and field.message_type.GetOptions().map_entry


def messages_of(schema: Schema) -> Messages:
    # Without its id and subject, the same text is compiled once for every topic that uses it.
    key = Schema(schema.format, schema.text, schema.references)
    if (messages := _in_use.get(key)) is None:
        native = schema.format is Format.PROTOBUF_NATIVE
        messages = _in_use[key] = _from_native(schema.text) if native else _from_source(schema)
    return messages


def _from_source(schema: Schema) -> Messages:
    texts = references_of(schema)
    root_name = "schema.proto"
    while root_name in texts:
        root_name = f"_{root_name}"
    texts[root_name] = schema.text
    compiled = {name: file for name, text in texts.items() if (file := _from_base64(name, text))}
    files = _link(root_name, {name: text for name, text in texts.items() if name not in compiled}, compiled)
    root = files.file[-1]
    if not root.message_type and len(root.dependency) == len(root.public_dependency) == 1:
        # Confluent lets such a schema stand for the file that it imports.
        root = next((file for file in files.file if file.name == root.dependency[0]), root)
    # Indexes count the messages that are spelled out, so they are taken before such entries become maps.
    spelled_out = root.name in compiled
    paths = dict(_declared(root, root.package, entries=spelled_out, groups=spelled_out))
    paths_with_groups = dict(_declared(root, root.package, entries=spelled_out))
    for file in files.file:
        restore_map_entries(file.message_type)
    writable = {name: paths[name] for name, _ in _declared(root, root.package) if name in paths}
    if not writable:
        raise BadSchema("the Protobuf schema declares no message")
    return Messages(files, writable, paths_with_groups)


def _from_base64(name: str, text: str) -> FileDescriptorProto | None:
    """Confluent's clients may register a serialized descriptor. No .proto text is valid base64."""
    try:
        serialized = b64decode(text.strip(), validate=True)
        file = FileDescriptorProto.FromString(serialized)
    except (ValueError, DecodeError):
        return None
    file.name = name
    return file if serialized else None


def _link(root: str, texts: dict[str, str], compiled: dict[str, FileDescriptorProto]) -> FileDescriptorSet:
    """The root's file, after all that it imports."""
    if root in texts:
        return run_protoc(root, texts, list(compiled.values()))
    wanted = {str(name) for file in compiled.values() for name in file.dependency} - compiled.keys()
    importer = "".join(f"import {msgspec.json.encode(name).decode()};" for name in sorted(wanted))
    references = [file for name, file in compiled.items() if name != root]
    imported = run_protoc(root, texts | {root: importer}, references).file[:-1]
    return FileDescriptorSet(file=[*(f for f in imported if f.name not in compiled), *compiled.values()])


def _from_native(text: str) -> Messages:
    try:
        definition = msgspec.json.decode(text, type=NativeDefinition)
        files = FileDescriptorSet.FromString(definition.file_descriptor_set)
    except (msgspec.DecodeError, DecodeError, RecursionError) as error:
        raise BadSchema(f"the PROTOBUF_NATIVE definition cannot be read: {error}") from None
    # A Pulsar payload carries no indexes, so readers take every record for the root message.
    name, file_name = definition.root_message_type_name, definition.root_file_descriptor_name
    for file in files.file:
        if file.name == file_name and name in (paths := dict(_declared(file, file.package))):
            return Messages(files, {name: paths[name]}, {})
    raise BadSchema(f"the PROTOBUF_NATIVE definition has no message {quote(name)} in {quote(file_name)}")


def _declared(
    scope: Scope, name: str, path: Indexes = (), *, entries: bool = False, groups: bool = True
) -> Iterator[tuple[str, Indexes]]:
    """Each message with its indexes, which count map entries and proto2 groups only if asked to."""
    group_types = {field.type_name for field in fields_in(scope) if field.type == field.TYPE_GROUP}
    named = ((f"{name}.{message.name}".removeprefix("."), message) for message in messages_in(scope))
    counted = (
        (full_name, message)
        for full_name, message in named
        if (entries or not message.options.map_entry) and (groups or f".{full_name}" not in group_types)
    )
    for index, (full_name, message) in enumerate(counted):
        yield full_name, (*path, index)
        yield from _declared(message, full_name, (*path, index), entries=entries, groups=groups)
