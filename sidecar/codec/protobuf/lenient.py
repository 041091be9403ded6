"""Rewrites .proto text that registries take and protoc refuses. Lines keep their numbers.

Confluent's registry parses a schema without linking it, and Java's readers have fewer rules than protoc.
Here options that do not bear on the wire are dropped, imports are made to agree with the types used, and
names get a suffix so that they cannot clash. `restore_names` takes the suffixes off the descriptors.
"""

import re
from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple
from zlib import crc32

from sidecar.codec.protobuf.pool import Scope, fields_in, messages_in
from sidecar.codec.protobuf.text import COMMENT, STRING

_MARK = "Zq9Unique"  # no underscore, so that it is unchanged in a JSON name or a map entry's name
SUFFIX = re.compile(f"{_MARK}[0-9a-f]{{8}}")
_TOKEN = re.compile(rf"{COMMENT}|({STRING}|[\w.]++|\S)", re.DOTALL)
_WIRE_OPTION = re.compile(r"(packed|json_name|default|map_entry|message_set_wire_format|features[\w.]*)=")
_LABELS = ("optional", "required", "repeated")
_WORDS_AS_DEFAULTS = ("bool", "float", "double")  # true, inf and nan are no enum's values


class _Statement(NamedTuple):
    tokens: list[re.Match[str]]  # with the ; or { that ends it
    words: list[str]
    block: list[str]  # the words that opened the block around it, such as enum Color {


def declared_types(text: str) -> list[str]:
    """The full names of a file's top-level messages and enums."""
    top = [words for _, words, block in _statements(text) if not block and len(words) > 2]
    package = "".join(f"{words[1]}." for words in top if words[0] == "package")
    return [package + words[1] for words in top if words[0] in ("message", "enum")]


def loosen(text: str, files: Container[str], built_in_types: Mapping[str, str]) -> str:
    """`files` are those that can be imported, and `built_in_types` gives the file of each such type."""
    edits: dict[int, str] = {}  # new text for the token that starts there
    imported, needed = set(), set()
    proto3 = False
    for statement in _statements(text):
        tokens, words, block = statement
        in_enum = block[:1] == ["enum"]
        match words:
            case ["syntax", "=", syntax, ";"]:
                proto3 = "proto3" in syntax
            case ["import", *_, file, ";"] if not block:
                if file[1:-1] in imported or file[1:-1] not in files:
                    _drop(tokens, edits)
                imported.add(file[1:-1])
            case ["option", *option] if option[:1] != ["="]:
                if not _WIRE_OPTION.match("".join(option)):
                    _drop(tokens, edits)
            case ["enum", name, "{"]:
                # protoc wants a first value of 0, and aliases exactly where they are allowed.
                zeros = (f"{_suffixed(_MARK + letter, name)} = 0;" for letter in "AB")
                edits[tokens[-1].start()] = f"{{ option allow_alias = true; {' '.join(zeros)}"
            case [name, "=", *_] if in_enum:
                edits[tokens[0].start()] = _suffixed(name, block[1])
                _drop(tokens[words.index("[") : -1] if "[" in words else [], edits)
            case ["reserved", *_] if in_enum:
                _drop(tokens, edits)
            case _ if block and "=" in words and words.index("=") >= 2:
                for token in tokens[: words.index("=") - 1]:
                    if (name := token[0].removeprefix(".")) in built_in_types:
                        edits[token.start()] = f".{name}"
                        needed.add(built_in_types[name])
                _loosen_field(statement, proto3, edits)
            case ["rpc", *_]:
                needed.update(built_in_types[word] for word in words if word in built_in_types)
    edited = _TOKEN.sub(lambda token: edits.get(token.start(), token[0]), text)
    return edited + "".join(f'\nimport "{file}";' for file in sorted(needed - imported))


def _loosen_field(statement: _Statement, proto3: bool, edits: dict[int, str]) -> None:
    tokens, words, block = statement
    kind, name = words[words.index("=") - 2 : words.index("=")]
    if kind != "group" and block[0] != "extend":
        edits[tokens[words.index("=") - 1].start()] = _suffixed(name, "")
    if "[" not in words:
        return
    kept = []
    for option in _options(words[words.index("[") + 1 : -2]):
        if option[:2] == ["default", "="] and proto3:
            # A reader may take an absent field for this default, so a zero must be written out.
            if words[0] not in (*_LABELS, "map") and block[0] != "oneof":
                edits[tokens[0].start()] = f"optional {edits.get(tokens[0].start(), words[0])}"
        elif option[:2] == ["default", "="] and option[-1].isidentifier() and kind not in _WORDS_AS_DEFAULTS:
            is_built_in = kind.removeprefix(".").startswith(("google.protobuf.", "google.type."))
            enum = kind.rpartition(".")[2]
            kept.append(f"default = {option[-1] if is_built_in else _suffixed(option[-1], enum)}")
        elif _WIRE_OPTION.match("".join(option)):
            kept.append("".join(option))
    _drop(tokens[words.index("[") : -1], edits)
    if kept:
        edits[tokens[words.index("[")].start()] = f"[{', '.join(kept)}]"


def _options(words: list[str]) -> list[list[str]]:
    """Splits at the commas that are outside any option's value."""
    options: list[list[str]] = [[]]
    depth = 0
    for word in words:
        depth += (word in ("{", "[")) - (word in ("}", "]"))
        if word == "," and not depth:
            options.append([])
        else:
            options[-1].append(word)
    return options


def _statements(text: str) -> Iterator[_Statement]:
    blocks: list[list[str]] = [[]]
    tokens: list[re.Match[str]] = []
    depth = 0  # within an option's value
    for token in _TOKEN.finditer(text):
        if not (word := token[1]):
            continue
        tokens.append(token)
        if word == "[" or (word == "{" and (depth or tokens[0][0] == "option")):
            depth += 1
        elif depth:
            depth -= word in ("]", "}")
        elif word in (";", "{", "}"):
            words = [token[0] for token in tokens]
            yield _Statement(tokens, words, blocks[-1])
            tokens = []
            if word == "{":
                blocks.append(words)
            elif word == "}" and len(blocks) > 1:
                blocks.pop()


def _drop(tokens: list[re.Match[str]], edits: dict[int, str]) -> None:
    edits.update((token.start(), "") for token in tokens)


def _suffixed(name: str, scope: str) -> str:
    return f"{name}{_MARK}{crc32(f'{scope}.{name}'.encode()):08x}"


def restore_names(scope: Scope) -> None:
    for enum in scope.enum_type:
        if enum.value and enum.value[0].name.startswith(_MARK):
            del enum.value[:2]
            if len({value.number for value in enum.value}) == len(enum.value):
                enum.options.ClearField("allow_alias")
        for value in enum.value:
            value.name = SUFFIX.sub("", value.name)
    for field in fields_in(scope):
        for attribute in ("name", "json_name", "type_name", "default_value"):
            if isinstance(text := getattr(field, attribute), str) and _MARK in text:
                setattr(field, attribute, SUFFIX.sub("", text))
    for message in messages_in(scope):
        message.name = SUFFIX.sub("", message.name)
        for oneof in message.oneof_decl:
            oneof.name = SUFFIX.sub("", oneof.name)
        restore_names(message)
