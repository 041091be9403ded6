"""Schemas that between them use every feature of their formats, and some that hold awkward text."""

import json

from sidecar.core import Format, Schema


def record(name, /, **fields):
    """A field is its type, or a tuple of its type and its default."""
    return {
        "type": "record",
        "name": name,
        "fields": [
            {"name": name}
            | dict(zip(("type", "default"), of if isinstance(of, tuple) else (of,), strict=False))
            for name, of in fields.items()
        ],
    }


def logical(kind, name, /, **more):
    return {"type": kind, "logicalType": name, **more}


def array(items):
    return {"type": "array", "items": items}


def mapping(values):
    return {"type": "map", "values": values}


def as_schema(format, source, **references):
    text = source if isinstance(source, str) else json.dumps(source)
    return Schema(format, text, tuple(references.items()), version=1, id=1)


MONEY = record("shop.Money", amount=logical("bytes", "decimal", precision=20, scale=2), currency="string")
ORDER = record(
    "shop.Order",
    id="long",
    placed=logical("long", "timestamp-millis"),
    total="shop.Money",
    status={"type": "enum", "name": "Status", "symbols": ["NEW", "PAID"]},
    payment=({"type": "enum", "name": "Payment", "symbols": ["NEW", "DONE"]}, "DONE"),
    note=(["null", "string"], None),
    channel=(["string", "null"], "web"),
    tags=(array("string"), ["untagged"]),
    counts=(mapping("int"), {"all": 1}),
    receipt=(["null", "bytes"], None),
    detail=(["null", "long", "string", array("int"), record("Gift", to="string")], None),
    parent=(["null", "shop.Order"], None),
    due=(["null", logical("int", "date")], None),
    token=(["null", logical("string", "uuid")], None),
    nothing=("null", None),
)
LEAVES = [
    *("boolean", "int", "long", "float", "double", "string", "bytes"),
    *(
        logical("long", f"{zone}timestamp-{unit}")
        for zone in ("", "local-")
        for unit in ("millis", "micros", "nanos")
    ),
    *(logical("int", "date"), logical("int", "time-millis"), logical("long", "time-micros")),
    *(logical("string", "uuid"), logical("bytes", "big-decimal"), logical("int", "unheard-of")),
    *(logical("bytes", "decimal", precision=p, scale=s) for p, s in ((1, 0), (4, 4), (38, 9))),
    logical("fixed", "decimal", name="Small", size=2, precision=4, scale=1),
    logical("fixed", "uuid", name="Id", size=16),
    logical("fixed", "duration", name="Span", size=12),
    *({"type": "fixed", "name": f"Fixed{size}", "size": size} for size in (0, 1, 2, 3)),
]
ALL_LEAVES = record("Leaves", **{f"f{at}": leaf for at, leaf in enumerate(LEAVES)})
AWKWARD_AVRO = record(
    "db-1.Outer$Inner",
    unusable=("int", "not a number"),
    misread=(logical("bytes", "decimal", precision=4, scale=2), "0.00"),
    seconds=(logical("long", "timestamp-millis"), 1798880017),
    endless=("double", "NaN"),
    maps=["null", mapping(mapping("int"))],
    boxed=["null", record("Box", Box=["null", "Box"])],
    twins=[record("a.Twin", x="int"), record("b.Twin", x="int"), mapping("int")],
    empty=record("Empty"),
)

ITEM_PROTO = 'syntax = "proto3"; package parts; message Item { string sku = 1; uint32 count = 2; }'
EVENT_PROTO = """
syntax = "proto3";
package shop;
import "item.proto";
import "google/protobuf/any.proto";
import "google/protobuf/duration.proto";
import "google/protobuf/empty.proto";
import "google/protobuf/field_mask.proto";
import "google/protobuf/struct.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
message Event {
  enum Kind { UNKNOWN = 0; CREATED = 1; }
  int64 event_id = 1; uint64 big = 2; sint32 small = 3; fixed32 unsigned = 4;
  float ratio = 5; double score = 6;
  bool done = 7; bytes blob = 8; Kind kind = 9; optional string note = 10 [json_name = "Remark"];
  repeated parts.Item items = 11; Event parent = 12;
  map<string, Kind> kinds = 13; map<int32, string> by_int = 14; map<uint64, Event> by_big = 15;
  map<bool, bytes> by_flag = 16; map<sint64, int32> by_long = 17; map<fixed32, int32> by_unsigned = 18;
  oneof choice { string text = 20; parts.Item item = 21; google.protobuf.Value anything = 22; }
  google.protobuf.Timestamp at = 30; google.protobuf.Duration took = 31; google.protobuf.FieldMask mask = 32;
  google.protobuf.Struct extra = 33; google.protobuf.ListValue list = 34; google.protobuf.NullValue none = 35;
  google.protobuf.Any packed = 36; google.protobuf.Empty empty = 37; google.protobuf.UInt64Value wrapped = 38;
  repeated google.protobuf.BytesValue blobs = 39;
}
"""
LEGACY_PROTO = """
syntax = "proto2";
message Legacy {
  enum Level { LOW = 3; }
  required int32 id = 1; optional Level level = 2; repeated group Part = 3 { required string name = 1; }
  extensions 100 to 199;
}
extend Legacy { optional string label = 100; }
"""

ADDRESS = {"type": "object", "properties": {"city": {"type": "string", "minLength": 1}}, "required": ["city"]}
CUSTOMER = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "type": "object",
    "required": ["id", "name"],
    "additionalProperties": {"type": "string"},
    "properties": {
        "id": {"type": "integer", "minimum": 0},
        "name": {"type": "string", "pattern": "^[A-Z][a-z]+$"},
        "score": {"type": "number", "exclusiveMaximum": 10},
        "since": {"type": "string", "format": "date-time"},
        "tier": {"enum": ["gold", "new"]},
        "mixed": {"enum": [1, "one", None]},
        "nickname": {"type": ["string", "null"]},
        "either": {"type": ["string", "integer"]},
        "address": {"$ref": "address.json"},
        "billing": {"oneOf": [{"type": "null"}, {"$ref": "address.json"}]},
        "office": {"allOf": [{"$ref": "address.json"}], "properties": {"floor": {"type": "integer"}}},
        "contact": {"oneOf": [{"type": "string"}, {"$ref": "address.json"}]},
        "friends": {"type": "array", "items": {"$ref": "#"}},
        "labels": {"$ref": "#/definitions/labels"},
        "free": {"$ref": "#/definitions/free"},
        "size": {"$ref": "#/definitions/size"},
        "pair": {
            "type": "array",
            "items": [{"type": "string"}, {"type": "integer"}],
            "additionalItems": False,
        },
        "extra": {"type": "object"},
        "anything": True,
    },
    "definitions": {
        "labels": {"type": "array", "items": {"type": "string"}},
        "free": {},
        "size": {"type": "integer"},
    },
}

# Each would end a string, a comment or a struct tag, or start a template, in some generated language.
ODD_TEXTS = [
    f"ODD{odd}ODD" for odd in ('"', "'", "`", "\\", "*/", "\\u002a/", "\n", "${x}", "#{x}", "<b>", ",")
]
ODD_JSON_SCHEMA = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "type": "object",
    "description": "".join(ODD_TEXTS),
    "additionalProperties": False,
    "required": [ODD_TEXTS[0]],
    "properties": {
        **{text: {"type": "integer"} for text in ODD_TEXTS},
        "choice": {"type": "string", "enum": ODD_TEXTS, "default": ODD_TEXTS[0], "examples": ODD_TEXTS},
        "shaped": {"type": "string", "pattern": 'ODD["`]ODD', "format": ODD_TEXTS[0]},
        "titled": {"$ref": "#/definitions/a*~1b"},
        "link": {"const": {"$ref": "elsewhere.json"}},
        "$ref": {"type": "string"},
    },
    "definitions": {"a*/b": {"title": ODD_TEXTS[4], "properties": {"x": {"const": ODD_TEXTS[2]}}}},
}
ODD_PROTO = 'syntax = "proto3"; message Odd { string plain = 1 [json_name = "ODD\\"`*/ODD"]; }'

AVRO_ORDER = as_schema(Format.AVRO, ORDER, money=as_schema(Format.AVRO, MONEY))
PROTO_EVENT = as_schema(
    Format.PROTOBUF, EVENT_PROTO, **{"item.proto": as_schema(Format.PROTOBUF, ITEM_PROTO)}
)
JSON_CUSTOMER = as_schema(
    Format.JSONSCHEMA, CUSTOMER, **{"address.json": as_schema(Format.JSONSCHEMA, ADDRESS)}
)


def register_all(registry, order, event, customer):
    """Gives those three topics their schemas. The first has Avro keys too."""

    def reference(name, subject, text, kind):
        registry.register(subject, text, kind)
        return [{"name": name, "subject": subject, "version": 1}]

    money = reference("shop.Money", f"{order}-money", json.dumps(MONEY), "AVRO")
    registry.register(f"{order}-value", json.dumps(ORDER), "AVRO", money)
    registry.register(f"{order}-key", json.dumps(record("OrderKey", shop="int")))
    item = reference("item.proto", f"{event}-item", ITEM_PROTO, "PROTOBUF")
    registry.register(f"{event}-value", EVENT_PROTO, "PROTOBUF", item)
    address = reference("address.json", f"{customer}-address", json.dumps(ADDRESS), "JSON")
    registry.register(f"{customer}-value", json.dumps(CUSTOMER), "JSON", address)
