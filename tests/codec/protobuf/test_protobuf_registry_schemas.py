"""Schemas that registries hold and protoc refuses, and message indexes as Java counts them."""

from base64 import b64decode, b64encode

import pytest
from google.protobuf import text_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from msgspec import json

from sidecar.codec.protobuf import compile_codec, compile_decoder, compile_naming_decoder, native_definition
from sidecar.core import Format, Rules, Schema
from sidecar.errors import BadSchema, InvalidValue, Refused
from tests.codec.protobuf.samples import encode, proto, proto3

GROUPS = proto("""
syntax = "proto2";
message Trip {
  repeated group Stop = 1 { optional string city = 2; }
  message Driver { optional string name = 1; }
  message Fare { optional int32 cents = 1; }
}
""")


def descriptor(text, references=()):
    file = text_format.Parse(text, FileDescriptorProto(name="any-name.proto", syntax="proto3"))
    return proto(b64encode(file.SerializeToString()).decode(), references)


def assert_round_trip(schema, value, wire):
    assert encode(schema, value) == bytes.fromhex(wire)
    assert compile_decoder(schema, ())(bytes.fromhex(wire)) == value


def test_indexes_leave_groups_out():
    assert compile_codec(GROUPS, Rules(message="Trip.Driver")).message_indexes == (0, 0)
    assert compile_codec(GROUPS, Rules(message="Trip.Fare")).message_indexes == (0, 1)
    with pytest.raises(Refused, match=r'offers "Trip", "Trip\.Driver", "Trip\.Fare"'):
        compile_codec(GROUPS, Rules(message="Trip.Stop"))


@pytest.mark.parametrize(
    ("indexes", "wire", "read"),
    [
        ((0, 0), "0a0161", ("Trip.Driver", {"name": "a"})),
        ((0, 1), "0805", ("Trip.Fare", {"cents": 5})),
        ((0, 1), "", ("Trip.Fare", {})),
        # Written with groups counted.
        ((0, 0), "120161", ("Trip.Stop", {"city": "a"})),
        ((0, 1), "0a0161", ("Trip.Driver", {"name": "a"})),
        ((0, 2), "0805", ("Trip.Fare", {"cents": 5})),
    ],
)
def test_indexes_are_read_as_java_means_them_unless_the_bytes_say_otherwise(indexes, wire, read):
    assert compile_naming_decoder(GROUPS, indexes)(bytes.fromhex(wire)) == read


def test_what_connect_registers():
    schema = proto3("""
        package io.confluent.inventory;
        import "gogoproto/gogo.proto";
        option (confluent.file_meta) = { doc: "a; b }" };
        option house_style = true;
        message Value {
          option (confluent.message_meta).doc = "row";
          int32 qty = 1 [(confluent.field_meta) = {
            params: [ { value: "int16", key: "connect.type" }, { key: "]", value: "," } ]
          }, json_name = "Qty"];
          confluent.type.Decimal price = 2 [(confluent.field_meta) = { params: [] }];
          google.protobuf.Timestamp at = 3;
          map<string, google.type.Date> due_days = 4;
          repeated int32 loose = 5 [(validate.rules).repeated.min_items = 1, packed = false];
          repeated ConnectDefault2Entry tags = 6;
          message ConnectDefault2Entry { option map_entry = true; string key = 1; int32 value = 2; }
          optional confluent.type.Variant extra = 7;
        }
        service Rows { rpc Get (google.protobuf.Empty) returns (Value) { option (http) = { get: "/" }; } }""")
    value = {
        "Qty": 2,
        "price": {"scale": 2},
        "at": "1970-01-01T00:00:01Z",
        "dueDays": {"a": {"day": 1}},
        "loose": [1, 2],
        "tags": {"b": 1},
        "extra": {"value": "AQ=="},
    }
    assert_round_trip(
        schema, value, "0802 12021802 1a020801 22070a016112021801 28012802 32050a01621001 3a03120101"
    )


def test_enums_may_share_a_value_name_across_files_too():
    other = proto3("enum C { NONE = 0; X = 3; }")
    text = """import "c.proto";
        message M { A a = 1; B b = 2; C c = 3; map<string, B> by = 4; }
        enum A { NONE = 0; X = 1; x = 4; } enum B { NONE = 0; X = 2 [(note) = "n"]; M = 5; SAME = 5; }"""
    schema = proto3(text, {"c.proto": other})
    assert_round_trip(
        schema, {"a": "X", "b": "X", "c": "X", "by": {"k": "M"}}, "0801 1002 1803 22050a016b1005"
    )
    with pytest.raises(InvalidValue, match='one of "NONE", "X", "x", got'):
        encode(schema, {"a": "M"})


def test_a_zero_is_written_where_java_would_read_its_absence_as_another_value():
    schema = proto3("""
        message M { A a = 1; B b = 2; int32 tries = 3 [default = 5]; int32 plain = 4; }
        enum A { ONE = 1; TWO = 2; } enum B { FIRST = 1; ZERO = 0; }""")
    assert_round_trip(schema, {"a": "ONE", "b": "ZERO", "tries": 0}, "0801 1000 1800")
    assert encode(schema, {"plain": 0}) == b""


@pytest.mark.parametrize("syntax", ["proto2", "proto3"])
def test_fields_that_share_a_json_name_go_by_their_own_names(syntax):
    fields = "optional int32 user_id = 1; optional int32 userId = 2; optional int32 other_id = 3;"
    schema = proto(f'syntax = "{syntax}"; message M {{ {fields} }}')
    assert_round_trip(schema, {"user_id": 1, "userId": 2, "otherId": 3}, "0801 1002 1803")


def test_a_definition_for_pulsar_has_the_names_and_defaults_as_written():
    schema = proto("""
        message M { optional B b = 1 [default = X, (x) = 1]; map<string, int32> by_sku = 2;
                    optional double low = 3 [default = -inf]; optional group Note = 4 [(x) = 1] {} }
        enum A { X = 1; } enum B { Y = 1; X = 2; }""")
    definition = native_definition(schema)
    (file,) = FileDescriptorSet.FromString(b64decode(json.decode(definition)["fileDescriptorSet"])).file
    assert [(field.name, field.default_value) for field in file.message_type[0].field] == [
        ("b", "X"),
        ("by_sku", ""),
        ("low", "-inf"),
        ("note", ""),
    ]
    assert [nested.name for nested in file.message_type[0].nested_type] == ["BySkuEntry", "Note"]
    assert [value.name for value in file.enum_type[1].value] == ["Y", "X"]
    assert encode(Schema(Format.PROTOBUF_NATIVE, definition), {"b": "X"}) == b"\x08\x02"


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ("int32 a = 1 [(x) = 1]; strin b = 2;", r'compile: schema.proto:2:36: "strin" is not defined\.$'),
        ("a = 1 [(x) = 1];", "Expected field name"),
        ("int32 a = 1 [(x) = 1]; int32 a = 2;", '"a" is already defined'),
        ("int32 a = 1 [(x) = 1]; int32 b = 1;", 'has already been used in "M" by field "a"'),
    ],
)
def test_real_faults_are_still_refused_and_are_all_that_is_said(fields, said):
    with pytest.raises(BadSchema, match=said):
        compile_codec(proto3(f"message M {{ {fields} }}"), Rules())


def test_descriptors_and_texts_may_import_each_other():
    coin = descriptor("""dependency: "google/type/date.proto" message_type { name: "Coin"
        field { name: "minted_on" number: 1 type: TYPE_MESSAGE type_name: ".google.type.Date" } }""")
    line = proto3('import "coin.proto"; message Line { Coin coin = 1; }', {"coin.proto": coin})
    bill = descriptor(
        """dependency: "line.proto"
        message_type { name: "Bill"
          field { name: "line" number: 1 type_name: "Line" } field { name: "b" number: 2 type_name: "B" } }
        enum_type { name: "A" value { name: "X" number: 0 } }
        enum_type { name: "B" value { name: "X" number: 7 } }""",
        {"line.proto": line},
    )
    assert_round_trip(
        bill, {"line": {"coin": {"mintedOn": {"day": 1}}}, "b": "X"}, "0a06 0a04 0a02 1801 1007"
    )
    assert_round_trip(line, {"coin": {}}, "0a00")
    with pytest.raises(BadSchema, match=r'lacks its import "gone\.proto"'):
        compile_codec(descriptor('dependency: "gone.proto" message_type { name: "M" }'), Rules())


def test_a_descriptors_indexes_count_its_map_entries():
    schema = descriptor("""message_type { name: "M"
        nested_type { name: "ByEntry" options { map_entry: true }
          field { name: "key" number: 1 type: TYPE_STRING }
          field { name: "value" number: 2 type: TYPE_BOOL } }
        nested_type { name: "After" } }""")
    assert compile_codec(schema, Rules(message="M.After")).message_indexes == (0, 1)


def test_a_schema_may_only_pass_on_a_public_import():
    schema = proto3('import public "a.proto";', {"a.proto": proto3("package p; message A {} message B {}")})
    assert compile_codec(schema, Rules(message="p.B")).message_indexes == (1,)


def test_every_file_that_confluent_has_built_in_can_be_imported():
    names = {
        "confluent": "meta type/decimal type/variant",
        "google/type": "calendar_period color date datetime dayofweek decimal expr fraction interval latlng "
        "money month phone_number postal_address quaternion timeofday",
        "google/protobuf": "any api descriptor duration empty field_mask source_context struct timestamp "
        "type wrappers",
    }
    files = {f"{folder}/{name}.proto" for folder, some in names.items() for name in some.split()}
    schema = proto3("".join(f'import "{file}";' for file in files) + "message M {}")
    linked = FileDescriptorSet.FromString(
        b64decode(json.decode(native_definition(schema))["fileDescriptorSet"])
    )
    assert {file.name for file in linked.file} == files | {"schema.proto"}
