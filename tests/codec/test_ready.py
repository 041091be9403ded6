"""Payloads that their sender encoded: fastavro and protobuf write them, and must read whatever passes."""

import io
import json
from decimal import Decimal
from functools import cache

import fastavro
import pytest
from google.protobuf.message_factory import GetMessageClass
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Raw

from sidecar.codec import schemaless
from sidecar.codec.protobuf.descriptors import messages_of
from sidecar.codec.ready import Checked, TextKeys
from sidecar.core import Format, Rules, Schema
from sidecar.errors import InvalidValue
from sidecar.varints import write_long

FIELDS = {
    "name": "string",
    "tags": {"type": "map", "values": {"type": "array", "items": ["null", "long", "double"]}},
    "kind": {"type": "enum", "name": "Kind", "symbols": ["A", "B"]},
    "price": {"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 2},
    "next": ["null", "R"],
}
AVRO = {"type": "record", "name": "R", "fields": [{"name": n, "type": t} for n, t in FIELDS.items()]}
PROTO = Schema(
    Format.PROTOBUF,
    """syntax = "proto2";
    message M {
      required int32 id = 1; optional string name = 2; repeated sint64 list = 3 [packed = true];
      repeated fixed32 widths = 4; optional M next = 5; map<string, double> scores = 6;
      optional group G = 7 { optional bool on = 8; } optional E e = 9;
      extensions 100 to 110;
    }
    enum E { A = 0; B = -1; }
    extend M { optional string more = 100; }""",
)


compiled = cache(Checked)


def check(schema, payload, max_elements=1000, **rules):
    schema = schema if isinstance(schema, Schema) else Schema(Format.AVRO, json.dumps(schema))
    return compiled(schema, Rules(**rules), max_elements).encode([Raw(payload)], b"\0")[0]


def avro_payload():
    inner = {
        "name": "é",
        "tags": {"a": [None, -(2**60), 1.5]},
        "kind": "B",
        "price": Decimal("99.99"),
        "next": None,
    }
    fastavro.schemaless_writer(written := io.BytesIO(), AVRO, inner | {"next": inner})
    return written.getvalue()


def read_avro(payload):
    fastavro.schemaless_reader(stream := io.BytesIO(payload), AVRO)
    return not stream.read()


@cache
def message_class():
    return GetMessageClass(messages_of(PROTO).named(None)[0])


def proto_payload():
    fields = {"id": -1, "name": "é", "list": [1, -(2**63)], "widths": [7], "scores": {"a": 1.5}, "e": -1}
    return message_class()(**fields, next=fields, g={"on": True}).SerializeToString() + b"\xa2\x06\x01x"


def read_proto(payload):
    message = message_class().FromString(payload)
    whole = message.SerializeToString()
    message.DiscardUnknownFields()
    return message.SerializeToString() == whole


@pytest.mark.parametrize(
    ("schema", "make", "read"), [(AVRO, avro_payload, read_avro), (PROTO, proto_payload, read_proto)]
)
@settings(max_examples=300)
@given(at=st.integers(0, 120), cut=st.integers(0, 2), added=st.binary(max_size=2))
def test_what_passes_can_be_read(schema, make, read, at, cut, added):
    good = make()
    assert check(schema, good) == b"\0" + good
    changed = good[:at] + added + good[at + cut :]
    try:
        check(schema, changed)
    except InvalidValue:
        return
    assert read(changed)


@pytest.mark.parametrize(
    ("schema", "payload", "says"),
    [
        ("int", write_long(2**31), "too large"),
        ("boolean", b"\x02", "too large"),
        ("string", b"\x02\xff", "not UTF-8"),
        ("string", write_long(2**62), "wrong length"),
        ({"type": "array", "items": "null"}, write_long(2**60) + b"\0", "more values than they hold"),
        ({"type": "array", "items": "int"}, write_long(1001) + bytes(1002), "max_elements"),
        ({"type": "array", "items": "int"}, b"\x01\x04\x00\x00", "wrong size"),
        ({"type": "string", "logicalType": "uuid"}, b"\x02x", "uuid"),
        ({"type": "int", "logicalType": "time-millis"}, b"\x01", "within one day"),
        ({"type": "long", "logicalType": "timestamp-millis"}, write_long(1798880017), "looks like seconds"),
        (FIELDS["price"], b"\x04\x27\x10", "at most 4 digits"),
        (PROTO, b"", "required"),
        (PROTO, b"\x0a\x00", "another type"),
        (PROTO, b"\x08\x80\x80\x80\x80\x10", "does not have the number"),
        (PROTO, b"\x08\x00\x48\x05", "does not have the number 5"),
        (PROTO, b"\x08\x00\x12\x01\xff", "not UTF-8"),
        (PROTO, b"\x08\x00\x50\x00", "no field number 10"),
        (PROTO, b"\x08\x00\x22\x03abc", "wrong length"),
        (PROTO, b"\x08\x00\x3b", "end too soon"),
        (PROTO, b"\x08\x00" * 1001, "max_elements"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_refused(schema, payload, says):
    with pytest.raises(InvalidValue, match=says):
        check(schema, payload)


def test_unknown_fields_pass_where_the_topic_ignores_them_but_not_nested_without_end():
    assert check(PROTO, b"\x08\x00\x53\x08\x01\x54", ignore_unknown_fields=True)
    with pytest.raises(InvalidValue, match="nested"):
        check(PROTO, b"\x53" * 900, ignore_unknown_fields=True)


def test_bare_bytes_lose_their_length_under_confluents_framing():
    assert check("bytes", b"\x04ab") == b"\0ab"


def test_text_keys_for_a_topic_of_json_keys():
    codec = TextKeys(schemaless.codec_for(Format.JSON, "key"), takes_any_json=True)
    texts = [b"12", b"null", b'{"a": 1}', b"{a"]
    assert codec.encode(list(map(Raw, texts)), b"") == [b'"12"', b'"null"', b'{"a":1}', b'"{a"']
