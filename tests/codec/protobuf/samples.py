"""Schemas that hold every kind of field, and the protobuf library as the judge of their bytes."""

import json

from google.protobuf import json_format
from google.protobuf.message_factory import GetMessageClass
from msgspec import Raw

from sidecar.codec.protobuf import compile_codec
from sidecar.codec.protobuf.descriptors import messages_of
from sidecar.core import Format, Rules, Schema

INTEGERS = [f"{kind}{bits}" for kind in ("int", "uint", "sint", "fixed", "sfixed") for bits in (32, 64)]
KINDS = [*INTEGERS, "double", "float", "bool", "string", "bytes", "Color"]


def proto(text, references=(), **identity):
    return Schema(Format.PROTOBUF, text, tuple(dict(references).items()), **identity)


def proto3(text, references=(), **identity):
    return proto(f'syntax = "proto3";\n{text}', references, **identity)


def _fields(template, first_number, kinds=KINDS):
    return "\n".join(
        f"{template.format(kind=kind, name=kind.lower())} = {number};"
        for number, kind in enumerate(kinds, first_number)
    )


MODERN = proto3(f"""
package shop;
enum Color {{ COLOR_UNSET = 0; RED = 1; BLUE = 300; DARK = -2; }}
message Everything {{
  Everything child = 536870911;
  {_fields("{kind} one_{name}", 1)}
  {_fields("optional {kind} maybe_{name}", 20)}
  {_fields("repeated {kind} many_{name}", 40)}
  {_fields("map<{kind}, string> by_{name}", 60, [*INTEGERS, "bool", "string"])}
  {_fields("map<string, {kind}> to_{name}", 80)}
  oneof contact {{ string email = 100; int32 pager = 101; Everything deputy = 102; }}
  repeated Everything children = 103;
  map<string, Everything> named = 104;
  repeated sint32 loose = 105 [packed = false];
  string sku_code = 106 [json_name = "SKU"];
}}
""")

NARROW = proto3("""
import "google/protobuf/struct.proto";
message Order {
  string order_id = 1;
  Line first_line = 2;
  repeated Line lines = 3;
  map<string, Line> by_sku = 4;
  Order parent = 5;
  oneof contact { string email = 6; int32 pager = 7; }
  google.protobuf.Value extra = 8;
  google.protobuf.Value more_extra = 9;
}
message Line { int64 count = 1; double unit_price = 2; optional bool gift = 3; repeated float sizes = 4; }
""")

LEGACY = proto(f"""
syntax = "proto2";
package shop;
enum Color {{ RED = 1; BLUE = 300; DARK = -2; }}
message Legacy {{
  {_fields("optional {kind} one_{name}", 1)}
  {_fields("repeated {kind} many_{name}", 20)}
  required string ticket = 40;
  optional group Note = 41 {{ required int32 line = 1; }}
  repeated group Stop = 42 {{ optional string city = 1; }}
  repeated int32 tight = 43 [packed = true];
  extensions 50 to 60;
  optional int32 tries = 70 [default = 3];
}}
extend Legacy {{ optional string remark = 50; repeated Color colors = 51; }}
""")

EDITION = proto("""
edition = "2023";
package shop;
option features.message_encoding = DELIMITED;
message Edition {
  int32 explicit = 1;
  int32 implicit = 2 [features.field_presence = IMPLICIT];
  int32 needed = 3 [features.field_presence = LEGACY_REQUIRED];
  repeated int32 tight = 4;
  repeated int32 loose = 5 [features.repeated_field_encoding = EXPANDED];
  Part grouped = 6;
  Part prefixed = 7 [features.message_encoding = LENGTH_PREFIXED];
  map<string, Part> parts = 8;
  Shut shut = 9;
  message Part { string name = 1; }
  enum Shut { option features.enum_type = CLOSED; ONE = 1; }
}
""")

_WRAPPED = ["Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes"]
_OTHERS = ["Any", "Duration", "Empty", "FieldMask", "ListValue", "NullValue", "Struct", "Timestamp", "Value"]
_FILES = ["any", "duration", "empty", "field_mask", "struct", "timestamp", "wrappers"]

WELL_KNOWN = proto3(f"""
package shop;
{"".join(f'import "google/protobuf/{name}.proto";' for name in _FILES)}
message Bag {{
  {_fields("google.protobuf.{kind}Value {name}", 1, _WRAPPED)}
  {_fields("google.protobuf.{kind} {name}", 10, _OTHERS)}
  repeated google.protobuf.Value values = 20;
  repeated google.protobuf.Timestamp times = 21;
  optional google.protobuf.NullValue nothing = 22;
}}
message Detail {{ string why_not = 1; }}
""")


def encode(schema, value, **rules):
    """Text is taken as JSON, so that a test can choose how a number is spelled."""
    text = value if isinstance(value, str) else json.dumps(value)
    return compile_codec(schema, Rules(**rules)).encode([Raw(text.encode())], b"")[0]


def descriptor(schema):
    return messages_of(schema).named(None)[0]


def library_bytes(schema, value):
    message = GetMessageClass(descriptor(schema))()
    json_format.Parse(json.dumps(value), message, descriptor_pool=message.DESCRIPTOR.file.pool)
    return message.SerializeToString(deterministic=True)


def reserialized(schema, payload):
    """With maps and extensions in the library's order."""
    return GetMessageClass(descriptor(schema)).FromString(payload).SerializeToString(deterministic=True)
