"""Schemas known ahead of time, one file each, in a folder flat enough to be a Kubernetes ConfigMap.

`orders-value.v2.id13.avsc` is version 2 of `orders-value`, with id 13. The version defaults to 1 and the id
is optional. `orders-value.v2.refs.json` lists that version's references, as the registry does.
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import quote as escape
from urllib.parse import unquote

import msgspec

from sidecar.core import Format, Schema, SchemaRef
from sidecar.errors import ConfigError, quote
from sidecar.schemas.subjects import context_of, split_context
from sidecar.schemas.text import same_text

_FORMATS = {"avsc": Format.AVRO, "json": Format.JSONSCHEMA, "proto": Format.PROTOBUF}
_EXTENSIONS = {format: extension for extension, format in _FORMATS.items()}
_NAME = re.compile(r"(.+?)(?:\.v(\d{1,9}))?(?:\.id(\d{1,10}))?\.(refs\.json|avsc|json|proto)", re.I)

_Key = tuple[str, int]


class Reference(msgspec.Struct, frozen=True):
    name: str
    subject: str
    version: int


class SchemaFolder:
    def __init__(self, schemas: Iterable[Schema] = ()) -> None:
        self._subjects: dict[str | None, list[Schema]] = {}
        for schema in sorted(schemas, key=lambda schema: -(schema.version or 0)):
            self._subjects.setdefault(schema.subject, []).append(schema)

    def __iter__(self) -> Iterator[Schema]:
        for versions in self._subjects.values():
            yield from versions

    def __contains__(self, subject: str | None) -> bool:
        return bool(self._subjects.get(subject))

    def holds(self, schema: Schema) -> bool:
        return schema in self._subjects.get(schema.subject, ())

    def find(self, ref: SchemaRef) -> Schema | None:
        """The newest schema that fits all that the ref says."""
        default_context = (schema for schema in self if not context_of(schema.subject))
        for schema in default_context if ref.subject is None else self._subjects.get(ref.subject, ()):
            if (
                ref.id in (None, schema.id)
                and ref.version in (None, schema.version)
                and (
                    ref.text is None
                    or (ref.format is schema.format and same_text(ref.format, ref.text, schema.text))
                )
            ):
                return schema
        return None

    def find_id(self, id: int, subject: str | None) -> Schema | None:
        """As a registry answers a reader: under that subject in any context, else in the default context."""
        under = [each for each in self if each.id == id and split_context(each.subject)[1] == subject]
        return min(under, key=lambda each: context_of(each.subject), default=self.find(SchemaRef(id=id)))

    def drop(self, schema: Schema) -> bool:
        """False if it was gone already."""
        if held := self.holds(schema):
            self._subjects[schema.subject].remove(schema)
        return held


def load_folder(path: str | Path | None) -> SchemaFolder:
    if path is None:
        return SchemaFolder()
    files, reference_files = _list_files(Path(path))
    loaded: dict[_Key, Schema] = {}

    def load(key: _Key, trail: tuple[_Key, ...]) -> Schema:
        if key not in loaded:
            file, format, id = files[key]
            references = []
            for reference in _read_references(reference_files.get(key)):
                target = reference.subject, reference.version
                if target not in files or target in (*trail, key):
                    problem = "refers back to it" if target in files else "is not in the folder"
                    raise ConfigError(
                        f"{file} refers to version {target[1]} of {quote(target[0])}, which {problem}"
                    )
                references.append((reference.name, load(target, (*trail, key))))
            loaded[key] = Schema(format, _read(file), tuple(references), key[0], key[1], id)
        return loaded[key]

    by_id: dict[tuple[str, int], Schema] = {}
    for key, (file, _, id) in files.items():
        schema = load(key, ())
        twin = schema if id is None else by_id.setdefault((context_of(schema.subject), id), schema)
        if not same_text(schema.format, schema.text, twin.text):
            raise ConfigError(f"{file} and {file_name(twin)} have one id but different schemas")
    return SchemaFolder(loaded.values())


def save_schemas(folder: Path, schemas: Iterable[Schema]) -> list[Path]:
    """Writes each version in place of any file that held it before."""
    files, reference_files = _list_files(folder)
    saved = []
    for schema in schemas:
        assert schema.subject is not None and schema.version is not None
        key = schema.subject, schema.version
        file = folder / file_name(schema)
        file.write_bytes(schema.text.encode())
        saved.append(file)
        if key in files and not files[key][0].samefile(file):
            files[key][0].unlink()
        if key in reference_files:
            reference_files[key].unlink()
        if listed := [Reference(name, to.subject or "", to.version or 0) for name, to in schema.references]:
            (folder / f"{_stem(schema)}.refs.json").write_bytes(
                msgspec.json.format(msgspec.json.encode(listed))
            )
    return saved


def file_name(schema: Schema) -> str:
    id = "" if schema.id is None else f".id{schema.id}"
    return f"{_stem(schema)}{id}.{_EXTENSIONS[schema.format]}"


def _stem(schema: Schema) -> str:
    subject = re.sub(r"^\.", "%2E", escape(schema.subject or "", safe=""))  # hidden files are passed over
    return f"{subject}.v{schema.version}"


def _list_files(folder: Path) -> tuple[dict[_Key, tuple[Path, Format, int | None]], dict[_Key, Path]]:
    files: dict[_Key, tuple[Path, Format, int | None]] = {}
    reference_files: dict[_Key, Path] = {}
    try:
        entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    except OSError as error:
        raise ConfigError(f"cannot read the schema folder {folder}: {error.strerror}") from None
    for entry in entries:
        if entry.is_dir() and any(_NAME.fullmatch(inner.name) for inner in entry.iterdir()):
            raise ConfigError(f"{entry}: the schema folder is flat; name each file like orders-value.v1.avsc")
        if not (name := _NAME.fullmatch(entry.name)):
            continue
        key, extension = (unquote(name[1]), int(name[2] or 1)), name[4].lower()
        if extension == "refs.json":
            reference_files[key] = entry
        elif key in files:
            raise ConfigError(
                f"{files[key][0]} and {entry.name} are both version {key[1]} of {quote(key[0])}"
            )
        elif name[3] and int(name[3]) >= 2**31:
            raise ConfigError(f"{entry}: an id must be under 2^31")
        else:
            files[key] = entry, _FORMATS[extension], int(name[3]) if name[3] else None
    return files, reference_files


def _read(file: Path) -> str:
    try:
        return file.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise ConfigError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{file} is not UTF-8 text; save it as UTF-8") from None


def _read_references(file: Path | None) -> list[Reference]:
    try:
        return msgspec.json.decode(_read(file), type=list[Reference]) if file else []
    except msgspec.DecodeError as error:
        raise ConfigError(f"{file} must be a list of name, subject and version: {error}") from None
