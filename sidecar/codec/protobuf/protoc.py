"""From .proto text to descriptors. protoc runs in a subprocess, because some inputs make it abort."""

import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

from sidecar.codec.protobuf import lenient
from sidecar.codec.protobuf.imports import built_in_files, built_in_types, protoc_includes
from sidecar.codec.protobuf.text import for_protoc
from sidecar.errors import BadSchema, quote

TIMEOUT_SECONDS = 10
_SHOWN_ERRORS = 5
_SHOWN_ERROR_LENGTH = 300
_NOISE = re.compile(r"^WARNING: |^W[0-9]{4} |: warning: ")
_MISSING_IMPORT = re.compile("File not found|not allowed in the virtual path")
_COLUMN = re.compile(r"(?<=[0-9]):[0-9]+(?=: )")
_IMPORT_ADVICE = (
    "An import must be one of the schema's references, or lie under google/protobuf, google/type or confluent"
)


def run_protoc(root: str, texts: dict[str, str], compiled: list[FileDescriptorProto]) -> FileDescriptorSet:
    """The root's own file comes last, after all that it imports. `compiled` files may be imported too."""
    files, errors = _run(root, texts, compiled)
    if files is not None:
        return files
    importable = {*texts, *built_in_files(), *(file.name for file in compiled)}
    own_types = {type for text in texts.values() for type in lenient.declared_types(text)}
    types = {type: file for type, file in built_in_types().items() if type not in own_types}
    loosened = {name: lenient.loosen(text, importable, types) for name, text in texts.items()}
    files, remaining = _run(root, loosened, compiled)
    if files is None:
        raise _refusal(errors, remaining)
    for file in files.file:
        lenient.restore_names(file)
    return files


def _run(
    root: str, texts: dict[str, str], compiled: list[FileDescriptorProto]
) -> tuple[FileDescriptorSet | None, list[str]]:
    """The descriptors, or else protoc's errors."""
    sources = {
        name: path.read_bytes()
        for name, path in built_in_files().items()
        if not path.is_relative_to(protoc_includes()) and all(name != file.name for file in compiled)
    } | {name: for_protoc(text, name) for name, text in texts.items()}
    with TemporaryDirectory(prefix="sidecar-protoc-") as scratch:
        folder, given, output = (Path(scratch, name) for name in ("sources", "given", "descriptors"))
        for name, source in sources.items():
            _write(folder, name, source)
        # The folder is never the working directory: Python must not import a reference as a module.
        command = [sys.executable, "-P", "-m", "grpc_tools.protoc", f"--proto_path={folder}"]
        command += ["--include_imports", f"--descriptor_set_out={output}", str(folder / root)]
        if compiled:
            given.write_bytes(FileDescriptorSet(file=compiled).SerializeToString())
            command.append(f"--descriptor_set_in={given}")
        try:
            run = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=TIMEOUT_SECONDS, check=False
            )
        except subprocess.TimeoutExpired:
            raise BadSchema(f"the Protobuf schema took over {TIMEOUT_SECONDS} s to compile") from None
        if run.returncode < 0:
            raise BadSchema("the Protobuf schema is too large or nested too deeply to compile")
        if not run.returncode:
            return FileDescriptorSet.FromString(output.read_bytes()), []
    stderr = (
        run.stderr.decode(errors="replace").replace(f"{folder}/", "").replace(f"{protoc_includes()}/", "")
    )
    return None, [line for line in lenient.SUFFIX.sub("", stderr).splitlines() if not _NOISE.search(line)]


def _write(folder: Path, name: str, source: bytes) -> None:
    path = folder / name
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(source)
    except (FileExistsError, IsADirectoryError, NotADirectoryError):
        raise BadSchema(f"the path {quote(name)} is both a file and a folder among the imports") from None


def _refusal(as_written: list[str], remaining: list[str]) -> BadSchema:
    """The errors that loosening left, with their columns in the text as it was written."""
    columns = {_COLUMN.sub("", error, 1): error for error in reversed(as_written)}
    errors = [columns.get(bare, bare) for bare in (_COLUMN.sub("", error, 1) for error in remaining)]
    missing = list(filter(_MISSING_IMPORT.search, as_written))
    shown = [error[:_SHOWN_ERROR_LENGTH] for error in dict.fromkeys(missing + errors)][:_SHOWN_ERRORS]
    return BadSchema(
        f"the Protobuf schema does not compile: {' '.join(shown)}", remedy=_IMPORT_ADVICE if missing else ""
    )
