"""What is done to .proto text before protoc sees it, and undone in the descriptors afterwards."""

import re
from collections.abc import Iterable

from google.protobuf.descriptor_pb2 import DescriptorProto

from sidecar.errors import BadSchema

MAX_NESTING = 64  # protoc itself stops at 32 nested messages, but aborts on deeply nested options

# Confluent's Java serializer registers a map as a message with `option map_entry = true`, which protoc
# refuses to read. An empty message of this name stands in for the option while protoc runs.
_MAP_ENTRY_MARK = "SpelledOutMapEntry__"

# Neither pattern can fail once begun, so a scan is linear.
COMMENT = r"//[^\n]*|/\*.*?(?:\*/|\Z)"
STRING = r""""(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?"""

_TOKEN = re.compile(
    rf"""
      {COMMENT} | {STRING}  # matched only to be passed over
    | (?P<open>[{{<\[]) | (?P<close>[}}>\]])
    | (?P<map_entry>\boption\s++map_entry\s*+=\s*+true\s*+;)
    """,
    re.VERBOSE | re.DOTALL,
)


def for_protoc(text: str, name: str) -> bytes:
    depth = 0

    def rewrite(token: re.Match[str]) -> str:
        nonlocal depth
        if token.lastgroup == "map_entry":
            return f"message {_MAP_ENTRY_MARK} {{}}"
        if token.lastgroup == "close":
            depth = max(depth - 1, 0)
        elif token.lastgroup == "open":
            depth += 1
            if depth > MAX_NESTING:
                raise BadSchema(f"{name} is nested too deeply; the limit is {MAX_NESTING} levels")
        return token[0]

    return _TOKEN.sub(rewrite, text).encode()


def restore_map_entries(messages: Iterable[DescriptorProto]) -> None:
    for message in messages:
        if [nested.name for nested in message.nested_type] == [_MAP_ENTRY_MARK]:
            del message.nested_type[:]
            message.options.map_entry = True
            for field in message.field:
                # The same serializer may mark the key and the value `optional`, which an entry cannot hold.
                field.ClearField("proto3_optional")
                field.ClearField("oneof_index")
            del message.oneof_decl[:]
        restore_map_entries(message.nested_type)
