import base64
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from google.protobuf import descriptor_pb2, timestamp_pb2
from msgspec import structs

from sidecar.codec.protobuf import compile_codec, compile_decoder, native_definition, protoc
from sidecar.core import Format, Rules, Schema
from sidecar.errors import BadSchema, Refused
from tests.codec.protobuf.samples import WELL_KNOWN, encode, proto, proto3

NESTED = proto3("""
package shop;
import "google/protobuf/timestamp.proto";
enum Side { SIDE_UNSET = 0; }
message First { string title = 1; }
message Second {
  map<string, string> labels = 1;
  google.protobuf.Timestamp at = 2;
  enum Mode { MODE_UNSET = 0; }
  message Left {}
  message Right { int32 n = 1; }
}
""")
COIN = proto3("package base; message Coin { int32 minor = 1; }", subject="coin", version=1)


def complaint(schema):
    with pytest.raises(BadSchema) as caught:
        compile_codec(schema, Rules())
    assert tempfile.gettempdir() + "/sidecar" not in caught.value.message
    return caught.value.message


@pytest.mark.parametrize(
    ("asked", "name", "indexes"),
    [
        (None, "shop.First", (0,)),
        (".shop.Second", "shop.Second", (1,)),
        ("shop.Second.Right", "shop.Second.Right", (1, 1)),
    ],
)
def test_indexes_count_only_declared_messages(asked, name, indexes):
    codec = compile_codec(NESTED, Rules(message=asked))
    assert (codec.name, codec.message_indexes) == (name, indexes)


@pytest.mark.parametrize("name", ["Second", "shop.Second.LabelsEntry", "google.protobuf.Timestamp", ""])
def test_an_unknown_message_is_refused_with_the_choices(name):
    with pytest.raises(Refused, match=r'offers "shop\.First", "shop\.Second", "shop\.Second\.Left"'):
        compile_codec(NESTED, Rules(message=name))


def test_the_decoder_follows_indexes():
    assert compile_decoder(NESTED, ())(b"\x0a\x01t") == {"title": "t"}
    assert compile_decoder(NESTED, (1, 1))(b"\x08\x07") == {"n": 7}
    with pytest.raises(BadSchema, match="no message at"):
        compile_decoder(NESTED, (2,))


@pytest.mark.parametrize("payload", [b"\x0a\x09", b"\x52\x05\x0a\x03x/y"], ids=["cut short", "unknown Any"])
def test_the_decoder_raises_value_error(payload):
    with pytest.raises(ValueError, match=r"shop\.Bag"):
        compile_decoder(WELL_KNOWN, ())(payload)


def test_map_entries_spelled_out_as_the_java_serializer_registers_them():
    schema = proto3("""
        message M {
          repeated .M.TotalsEntry totals = 1;  // option map_entry = true;
          message TotalsEntry { option map_entry = true; string key = 1; optional int32 value = 2; }
          message After {}
        }""")
    assert encode(schema, {"totals": {"a": 1}}) == bytes.fromhex("0a05 0a0161 1001")
    assert compile_codec(schema, Rules(message="M.After")).message_indexes == (0, 1)


def test_imports_reach_references_of_references():
    line = proto3(
        'import "base/coin.proto"; message Line { base.Coin price = 1; }', {"base/coin.proto": COIN}
    )
    schema = proto3('import "schema.proto"; message Bill { Line line = 1; }', {"schema.proto": line})
    assert encode(schema, {"line": {"price": {"minor": 5}}}) == bytes.fromhex("0a04 0a02 0805")


def test_of_two_versions_of_one_import_the_newer_counts():
    newer = proto3(
        "package base; message Coin { int32 minor = 1; int32 major = 2; }", subject="coin", version=2
    )
    old_user = proto3('import "coin.proto";', {"coin.proto": COIN})
    text = 'import "old.proto"; import "coin.proto"; message M { base.Coin coin = 1; }'
    schema = proto3(text, {"old.proto": old_user, "coin.proto": newer})
    assert encode(schema, {"coin": {"major": 1}}) == bytes.fromhex("0a02 1001")
    stranger = structs.replace(newer, subject="other")
    assert "two different references" in complaint(
        proto3(text, {"old.proto": old_user, "coin.proto": stranger})
    )


def test_the_registrys_built_in_types_need_no_reference():
    schema = proto3("""
        import "confluent/meta.proto";
        import "confluent/type/decimal.proto";
        import "google/type/date.proto";
        message M {
          confluent.type.Decimal price = 1 [(confluent.field_meta) = {params: [{key: "scale", value: "2"}]}];
          google.type.Date day = 2 [(confluent.field_meta).tags = "PII"];
        }""")
    sent = {"price": {"value": "AQ==", "scale": 2}, "day": {"month": 3}}
    assert encode(schema, sent) == bytes.fromhex("0a05 0a0101 1802 1202 1003")


def test_imports_never_reach_the_file_system_or_a_url(tmp_path, monkeypatch):
    secret = tmp_path / "secret.proto"
    secret.write_text('syntax = "proto3"; message Secret {}')
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for path in (secret, secret.name, "../../secret.proto", secret.as_uri(), "google/type/date_pb2.py"):
        assert "An import must be" in complaint(proto3(f'import "{path}"; message M {{ Secret s = 1; }}'))
    assert list(tmp_path.iterdir()) == [secret]


@pytest.mark.parametrize("name", ["../../a.proto", "{folder}/a.proto", "a//b", "", "a\0", "a\\b", "a" * 300])
def test_a_reference_is_written_only_under_a_relative_name(name, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert "cannot be imported" in complaint(proto3("message M {}", {name.format(folder=tmp_path): COIN}))
    assert not list(tmp_path.iterdir())


def test_a_reference_is_never_run_as_python(tmp_path):
    module = proto(f"open({str(tmp_path / 'ran')!r}, 'w')")
    compile_codec(proto3("message M {}", {"grpc_tools/__init__.py": module}), Rules())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("schema", "said"),
    [
        (proto3("message M { strin a = 1; }"), 'schema.proto:2:13: "strin" is not defined'),
        (proto3('import "a.proto"; message M {}', {"a.proto": proto3("message {")}), "a.proto:2:9: "),
        (proto("message M { int32 a = 1; }"), "does not compile: schema.proto:1:13: Expected"),
        (proto3(r'message M { int32 a = 1 [json_name = "\xff"]; }'), "not UTF-8"),
        (proto3("message M { message E { option map_entry = true; int32 key = 4; } }"), "key numbered 1"),
        (proto3("enum E { A = 0; }"), "declares no message"),
        (proto3("message M {}", {"a": COIN, "a/b": COIN}), "both a file and a folder"),
        (proto3("message M {}", {"a": Schema(Format.AVRO, '"int"')}), "not a Protobuf one"),
        (proto3("message M {" * 3000 + "}" * 3000), "the limit is 64 levels"),
        (proto3("option (a) = " + "{a:" * 3000 + "1" + "}" * 3000 + ";"), "the limit is 64 levels"),
    ],
)
def test_a_bad_schema_says_why(schema, said):
    assert said in complaint(schema)


def test_brackets_in_comments_and_strings_are_not_nesting():
    brackets = "{" * 100
    schema = proto3(f'/* {brackets} */ message M {{ int32 a = 1 [json_name = "{brackets}"]; }} // {brackets}')
    assert encode(schema, {brackets: 1}) == b"\x08\x01"


def test_a_schema_that_aborts_the_compiler_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # for the core file, where those are kept
    schema = proto3(f"""
        import "google/protobuf/descriptor.proto";
        message M {{ M a = 1; int32 b = 2; }}
        extend google.protobuf.FileOptions {{ M deep = 5000; }}
        option (deep){".a" * 3000}.b = 1;""")
    assert "nested too deeply to compile" in complaint(schema)


def test_a_compiler_that_takes_too_long_is_stopped(monkeypatch):
    monkeypatch.setattr(protoc, "TIMEOUT_SECONDS", 0.001)
    assert "took over" in complaint(proto3("message Slow {}"))


def test_a_chain_of_messages_may_be_longer_than_the_stack():
    chain = "".join(f"message M{n} {{ M{n + 1} next = 1; }}" for n in range(1200))
    schema = proto3(chain + "message M1200 {}")
    assert encode(schema, {"next": {}}) == b"\x0a\x00"
    with pytest.raises(BadSchema, match="too long a chain"):
        compile_decoder(schema, ())


def test_one_text_is_compiled_once_for_all_rules_and_subjects(monkeypatch):
    schema = proto3("message Once {} message Twice {}", id=1)
    once = compile_codec(schema, Rules())
    monkeypatch.delattr(subprocess, "run")
    assert compile_codec(structs.replace(schema, id=2), Rules(message="Twice")).name == "Twice"
    assert once.name == "Once"


def test_versions_of_one_message_compile_side_by_side():
    schemas = [proto3(f"message Same {{ bool on = {number}; }}") for number in range(1, 5)]
    with ThreadPoolExecutor(4) as threads:
        payloads = list(threads.map(lambda schema: encode(schema, {"on": True}), schemas))
    assert payloads == [b"\x08\x01", b"\x10\x01", b"\x18\x01", b"\x20\x01"]


def test_the_compiler_stays_out_of_this_process():
    script = """if True:
        import sys
        from sidecar.codec.protobuf import compile_codec
        from sidecar.core import Format, Rules, Schema
        compile_codec(Schema(Format.PROTOBUF, "message M {}"), Rules())
        assert "grpc_tools" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def native(files, message="shop.Second", file="schema.proto"):
    descriptors = base64.b64encode(descriptor_pb2.FileDescriptorSet(file=files).SerializeToString()).decode()
    fields = {
        "fileDescriptorSet": descriptors,
        "rootMessageTypeName": message,
        "rootFileDescriptorName": file,
    }
    return Schema(Format.PROTOBUF_NATIVE, json.dumps(fields))


def nested_files():
    descriptors = base64.b64decode(json.loads(native_definition(NESTED))["fileDescriptorSet"])
    return list(descriptor_pb2.FileDescriptorSet.FromString(descriptors).file)


def test_a_native_definition_writes_and_reads_its_root_message():
    schema = Schema(Format.PROTOBUF_NATIVE, native_definition(NESTED, "shop.Second"))
    value = {"labels": {"a": "b"}, "at": "2027-03-04T12:00:00Z"}
    assert encode(schema, value) == encode(NESTED, value, message="shop.Second")
    assert compile_decoder(schema, ())(encode(schema, value)) == value
    with pytest.raises(Refused, match=r'offers "shop\.Second"'):
        compile_codec(schema, Rules(message="shop.First"))


def test_native_files_may_come_in_any_order():
    root, timestamp = nested_files()[-1], timestamp_pb2.DESCRIPTOR.serialized_pb
    schema = native([root, descriptor_pb2.FileDescriptorProto.FromString(timestamp)])
    assert encode(schema, {"at": "1970-01-01T00:00:01Z"}) == bytes.fromhex("1202 0801")


def test_a_bad_native_definition_says_why():
    timestamp, root = nested_files()
    assert "cannot be read" in complaint(Schema(Format.PROTOBUF_NATIVE, "{}"))
    assert 'no message "shop.Third"' in complaint(native([timestamp, root], "shop.Third"))
    assert "lacks its import" in complaint(native([root]))
    root.message_type[0].field[0].number = 0
    assert "not valid" in complaint(native([timestamp, root]))
    timestamp.dependency.append(root.name)
    assert "cycle" in complaint(native([timestamp, root]))
