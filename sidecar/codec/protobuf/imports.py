"""The files that a schema may import: its references, and those that registries have built in."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from sidecar.codec.protobuf.lenient import declared_types
from sidecar.core import Format, Schema
from sidecar.errors import BadSchema, quote

_MAX_NAME_BYTES = 255
_NAME = re.compile(r"[^\x00-\x1f\\:]+")


def references_of(schema: Schema) -> dict[str, str]:
    """The text of each, by the name that it is imported as."""
    chosen: dict[str, Schema] = {}
    for name, reference in schema.dependencies():
        _check_reference(name, reference)
        rival = chosen.setdefault(name, reference)
        if rival.text == reference.text:
            continue
        # Two imports may have been registered against different versions of a file that they share.
        if rival.subject != reference.subject or rival.version is None or reference.version is None:
            raise BadSchema(f"the Protobuf schema has two different references named {quote(name)}")
        if reference.version > rival.version:
            chosen[name] = reference
    # A registry's copy of descriptor.proto may be too old for this compiler.
    return {name: found.text for name, found in chosen.items() if not (protoc_includes() / name).is_file()}


def _check_reference(name: str, reference: Schema) -> None:
    if (
        not _NAME.fullmatch(name)
        or len(name.encode()) > _MAX_NAME_BYTES
        or not {"", ".", ".."}.isdisjoint(name.split("/"))
    ):
        raise BadSchema(
            f"the reference {quote(name)} cannot be imported",
            remedy="name it by a relative path like shop/item.proto",
        )
    if reference.format is not Format.PROTOBUF:
        raise BadSchema(f"the reference {quote(name)} is a {reference.format} schema, not a Protobuf one")


def _package_folder(package: str) -> Path:
    """Found without importing the package."""
    spec = find_spec(package)
    if spec is None or not spec.submodule_search_locations:
        raise ModuleNotFoundError(package)
    return Path(next(iter(spec.submodule_search_locations)))


@cache
def protoc_includes() -> Path:
    return (_package_folder("grpc_tools") / "_proto").resolve()


@cache
def built_in_files() -> dict[str, Path]:
    folders = {
        "google/protobuf": protoc_includes() / "google/protobuf",
        "google/type": _package_folder("google.type"),
        "confluent": Path(__file__).parent / "confluent",
    }
    return {
        f"{prefix}/{path.relative_to(folder).as_posix()}": path
        for prefix, folder in folders.items()
        for path in folder.rglob("*.proto")
    }


@cache
def built_in_types() -> dict[str, str]:
    """The file that declares each."""
    files = built_in_files().items()
    return {type: name for name, path in files for type in declared_types(path.read_text("utf-8"))}
