"""From .proto text to descriptors. protoc runs in a subprocess, because some inputs make it abort."""

import re
import subprocess
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from google.protobuf.descriptor_pb2 import FileDescriptorSet

from sidecar.codec.protobuf.text import for_protoc
from sidecar.core import Format, Schema
from sidecar.errors import BadSchema, quote

TIMEOUT_SECONDS = 10
_SHOWN_ERRORS = 5
_SHOWN_ERROR_LENGTH = 300
_MAX_NAME_BYTES = 255
_NAME = re.compile(r"[^\x00-\x1f\\:]+")
_NOISE = re.compile(r"^WARNING: |^W[0-9]{4} |: warning: ")
_IMPORT_ADVICE = (
    "An import must be one of the schema's references, or lie under google/protobuf, google/type or confluent"
)


def run_protoc(schema: Schema) -> FileDescriptorSet:
    """The schema's own file comes last, after all that it imports."""
    sources = _imports(schema)
    root = "schema.proto"
    while root in sources:
        root = f"_{root}"
    sources[root] = for_protoc(schema.text, root)

    with TemporaryDirectory(prefix="sidecar-protoc-") as scratch:
        folder, output = Path(scratch, "sources"), Path(scratch, "descriptors")
        for name, source in sources.items():
            _write(folder, name, source)
        # The folder is never the working directory: Python must not import a reference as a module.
        command = [sys.executable, "-P", "-m", "grpc_tools.protoc", f"--proto_path={folder}"]
        command += ["--include_imports", f"--descriptor_set_out={output}", str(folder / root)]
        try:
            run = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=TIMEOUT_SECONDS, check=False
            )
        except subprocess.TimeoutExpired:
            raise BadSchema(f"the Protobuf schema took over {TIMEOUT_SECONDS} s to compile") from None
        if run.returncode < 0:
            raise BadSchema("the Protobuf schema is too large or nested too deeply to compile")
        if run.returncode:
            raise BadSchema(_explain(run.stderr.decode(errors="replace"), folder))
        return FileDescriptorSet.FromString(output.read_bytes())


def _imports(schema: Schema) -> dict[str, bytes]:
    """Every file that may be imported, but for google/protobuf, which protoc brings itself."""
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
    return _built_in() | {
        name: for_protoc(reference.text, name)
        for name, reference in chosen.items()
        # A registry's copy of descriptor.proto may be too old for this compiler.
        if not (_protoc_includes() / name).is_file()
    }


def _check_reference(name: str, reference: Schema) -> None:
    if (
        not _NAME.fullmatch(name)
        or len(name.encode()) > _MAX_NAME_BYTES
        or not {"", ".", ".."}.isdisjoint(name.split("/"))
    ):
        raise BadSchema(
            f"the reference {quote(name)} cannot be imported; name it by a relative path like shop/item.proto"
        )
    if reference.format is not Format.PROTOBUF:
        raise BadSchema(f"the reference {quote(name)} is a {reference.format} schema, not a Protobuf one")


def _write(folder: Path, name: str, source: bytes) -> None:
    path = folder / name
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(source)
    except (FileExistsError, IsADirectoryError, NotADirectoryError):
        raise BadSchema(f"the path {quote(name)} is both a file and a folder among the imports") from None


def _package_folder(package: str) -> Path:
    """Found without importing the package."""
    spec = find_spec(package)
    if spec is None or not spec.submodule_search_locations:
        raise ModuleNotFoundError(package)
    return Path(next(iter(spec.submodule_search_locations)))


@cache
def _protoc_includes() -> Path:
    return (_package_folder("grpc_tools") / "_proto").resolve()


@cache
def _built_in() -> dict[str, bytes]:
    folders = {
        "google/type": _package_folder("google.type"),
        "confluent": Path(__file__).parent / "confluent",
    }
    return {
        f"{prefix}/{path.relative_to(folder).as_posix()}": path.read_bytes()
        for prefix, folder in folders.items()
        for path in folder.rglob("*.proto")
    }


def _explain(stderr: str, folder: Path) -> str:
    stderr = stderr.replace(f"{folder}/", "").replace(f"{_protoc_includes()}/", "")
    errors = [line[:_SHOWN_ERROR_LENGTH] for line in stderr.splitlines() if not _NOISE.search(line)]
    shown = errors[:_SHOWN_ERRORS]
    if "File not found" in stderr or "not allowed in the virtual path" in stderr:
        shown.append(_IMPORT_ADVICE)
    return f"the Protobuf schema does not compile: {' '.join(shown)}"
