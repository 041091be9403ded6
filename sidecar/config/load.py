"""Flags, SIDECAR_* variables and the YAML file, merged in that order of precedence.

Every source is read as text and typed by the setting that it fills, so a password of 0123 stays as it is.
"""

import logging
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from sidecar.config import Settings
from sidecar.errors import ConfigError, quote, sentence, suggest

log = logging.getLogger(__name__)

Tree = dict[str, Any]

# Short names, for flags and variables alike.
FLAGS = {
    "host": ("host",),
    "port": ("port",),
    "kafka": ("kafka", "servers"),
    "registry": ("registry", "url"),
    "socket": ("socket",),
    "schemas": ("schemas",),
    "state": ("state",),
    "pulsar": ("pulsar", "url"),
    "pulsar_admin": ("pulsar", "admin_url"),
}
_PROPERTY_PREFIX = "SIDECAR_KAFKA_PROPERTIES_"
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)
_NULLS = ("", "~", "null", "Null", "NULL")
_NEEDS_QUOTES = "put a value that starts with !, & or * in quotes"
_SETTINGS = inspect.type_info(Settings)


def load_settings(file: str | None, environ: Mapping[str, str], flags: Mapping[str, object]) -> Settings:
    file = file or environ.get("SIDECAR_CONFIG")
    tree = _read_file(file) if file else {}
    for path, text, source in _overrides(environ, flags):
        for name in reversed(path):
            text = {name: text}
        tree = _merged(tree, _typed_from(source, text))
    defaults = tree.get("topic_defaults", {})
    tree["topics"] = {name: defaults | own for name, own in tree.get("topics", {}).items()}
    try:
        return msgspec.convert(tree, Settings)
    except msgspec.ValidationError as error:
        raise ConfigError(str(error).replace("$.", "")) from None


def _read_file(file: str) -> Tree:
    import yaml

    def plain(node: yaml.Node) -> object:
        if isinstance(node, yaml.ScalarNode):
            swallowed = node.style is None and not node.value and node.end_mark.index > node.start_mark.index
            if swallowed or not node.tag.startswith("tag:yaml.org,"):
                raise ConfigError(f"{file}, line {node.start_mark.line + 1}: {_NEEDS_QUOTES}")
            return None if node.style is None and node.value in _NULLS else node.value
        if isinstance(node, yaml.SequenceNode):
            return [plain(item) for item in node.value]
        members: Tree = {}
        for key, value in node.value:
            name = str(plain(key))
            if name in members:
                raise ConfigError(f"{file}, line {key.start_mark.line + 1}: {quote(name)} is set twice")
            members[name] = plain(value)
        inherited = members.pop("<<", {})
        for base in inherited if isinstance(inherited, list) else [inherited]:
            members = base | members
        return members

    try:
        content = Path(file).read_bytes()
        root = yaml.compose(content, yaml.SafeLoader)
        return _typed_from(file, plain(root) or {}) if root else {}
    except OSError as error:
        raise ConfigError(f"cannot read {file}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        # The library's own message quotes the line, which may hold a password.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = _NEEDS_QUOTES if (error.problem or "").startswith("found undefined") else error.problem
        if any(blank in content for blank in (b"\t", "\N{NO-BREAK SPACE}".encode())):
            problem = f"{problem}; the file has tabs or no-break spaces, where YAML needs plain spaces"
        raise ConfigError(f"{file}{line}: not valid YAML: {problem}") from None
    except yaml.YAMLError:
        raise ConfigError(f"{file} is not UTF-8 text; save it as UTF-8") from None
    except (RecursionError, TypeError):
        raise ConfigError(f"{file}: an alias refers to itself, or `<<` to something not a mapping") from None


def _overrides(
    environ: Mapping[str, str], flags: Mapping[str, object]
) -> Iterator[tuple[tuple[str, ...], Any, str]]:
    paths = {"_".join(path): path for path in _setting_paths(_SETTINGS)} | FLAGS | {"auth": ("auth",)}
    variables = {f"SIDECAR_{name.upper()}": path for name, path in paths.items()}
    for variable, text in sorted(environ.items()):
        if not variable.startswith("SIDECAR_") or variable == "SIDECAR_CONFIG" or not text:
            continue
        if variable.startswith(_PROPERTY_PREFIX):
            name = variable.removeprefix(_PROPERTY_PREFIX).lower().replace("_", ".")
            yield ("kafka", "properties", name), text.rstrip("\r\n"), variable
        elif variable in variables and not text.startswith("tcp://"):
            yield variables[variable], text.rstrip("\r\n"), variable
        else:
            # Not an error: Kubernetes sets such variables for any Service whose name starts with "sidecar".
            log.warning(
                "%s",
                sentence((), f"{variable} is not a setting and is ignored", suggest(variable, variables)),
            )
    for flag, value in flags.items():
        if value is not None:
            yield FLAGS[flag], str(value), f"--{flag.replace('_', '-')}"


def _setting_paths(kind: inspect.Type, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    kind = _required(kind)
    if isinstance(kind, inspect.StructType):
        for field in kind.fields:
            yield from _setting_paths(field.type, (*path, field.name))
    elif not isinstance(kind, inspect.DictType):
        yield path


def _merged(base: Tree, over: Tree) -> Tree:
    both = {name: _merged(base[name], own) for name, own in over.items() if isinstance(base.get(name), dict)}
    return base | over | both


def _required(kind: inspect.Type) -> inspect.Type:
    if isinstance(kind, inspect.UnionType):
        return next(member for member in kind.types if not isinstance(member, inspect.NoneType))
    return kind


def _typed_from(source: str, tree: object) -> Tree:
    try:
        typed: Tree = _typed(tree, _SETTINGS, "")
    except ConfigError as error:
        raise ConfigError(f"{source}: {error}") from None
    return typed


def _typed(value: object, kind: inspect.Type, path: str) -> Any:
    kind = _required(kind)
    if isinstance(kind, inspect.StructType | inspect.DictType):
        return _typed_section(value, kind, path)
    if isinstance(kind, inspect.VarTupleType):
        items = value.replace(",", " ").split() if isinstance(value, str) else value
        if not isinstance(items, list):
            raise ConfigError(f"{path} must be a list")
        return [_typed(item, kind.item_type, path) for item in items]
    if not isinstance(value, str):
        raise ConfigError(f"{path} must be a single value; put it in quotes if it starts with [ or {{")
    if isinstance(kind, inspect.StrType):
        return value
    word = value.strip().lower()
    if isinstance(kind, inspect.IntType | inspect.FloatType):
        try:
            return int(word) if isinstance(kind, inspect.IntType) else float(word)
        except ValueError:
            what = "a whole number" if isinstance(kind, inspect.IntType) else "a number"
            raise ConfigError(f"{path} must be {what} with no unit, not {quote(value)}") from None
    if isinstance(kind, inspect.LiteralType):
        choices = {str(choice): choice for choice in kind.values}
        if word.replace("-", "_") not in choices:
            raise ConfigError(f"{path} must be one of {', '.join(choices)}, not {quote(value)}")
        return word.replace("-", "_")
    if word not in _BOOLEANS:
        raise ConfigError(f"{path} must be true or false, not {quote(value)}")
    return _BOOLEANS[word]


def _advice(name: str, known: Collection[str]) -> str:
    if "." in name and "properties" in known:
        return "brokers go under kafka.servers, and librdkafka's settings under kafka.properties"
    if name.partition(".")[0] in known:
        return "put each part of the name on its own line, indented under the one before"
    return suggest(name, known) or f"the settings here are {', '.join(known)}"


def _typed_section(value: object, kind: inspect.StructType | inspect.DictType, path: str) -> Tree:
    if path in FLAGS and not isinstance(value, dict):
        value = {FLAGS[path][-1]: value}  # `kafka: host:9092`
    elif path == "auth" and isinstance(value, str) and value.lower() == "none":
        value = {"none": "true"}
    if not isinstance(value, dict):
        raise ConfigError(f"{path or 'the file'} must hold `name: value` lines")
    section: Tree = {}
    for name, member in value.items():
        member_path = f"{path}.{name}" if path else name
        if isinstance(kind, inspect.DictType):
            member_kind = kind.value_type
        else:
            fields = {field.name: field.type for field in kind.fields}
            if name not in fields:
                raise ConfigError(f"{quote(member_path)} is not a setting; {_advice(name, fields)}")
            member_kind = fields[name]
        if member is not None:
            section[name] = _typed(member, member_kind, member_path)
        elif member_path.startswith(("auth.", "tls.")):  # passing over a blank one would drop a check
            raise ConfigError(f"{member_path} is empty; fill it in or remove the line")
    return section
