import json

import pytest
from msgspec import Raw

from sidecar.codec.protobuf import compile_codec, compile_decoder
from sidecar.codec.protobuf.large_items import time_limit
from sidecar.core import Rules
from sidecar.errors import Cause, InvalidValue
from tests.codec.protobuf.samples import encode, proto3

SCHEMA = proto3(f"""
message M {{
  string first = 1;
  repeated Line lines = 2;
  repeated int32 counts = 3;
  map<string, Line> by_sku = 4;
  repeated string notes = 5;
}}
message Line {{ {"".join(f"int32 f{number} = {number};" for number in range(1, 48))} }}
""")
LARGE = {
    "first": "a",
    "lines": [{"f1": number} for number in range(1, 5000)],
    "counts": list(range(-2500, 2500)),
    "bySku": {str(number): {"f47": 1} for number in range(2500)},
    "notes": ["n"] * 2049,
}


@pytest.fixture(autouse=True)
def ample_time(monkeypatch):
    monkeypatch.setattr(time_limit, "seconds", 60)


@pytest.mark.parametrize(
    "value", [LARGE, {"lines": [{}] * 100_000}], ids=["in shapes", "too wide for shapes"]
)
def test_a_large_item_is_read_back_whole(value):
    assert compile_decoder(SCHEMA, ())(encode(SCHEMA, value)) == value


def test_a_fault_in_a_large_item_is_located():
    with pytest.raises(InvalidValue) as caught:
        encode(SCHEMA, LARGE | {"notes": ["n"] * 3000 + [1]})
    assert caught.value.path == ["notes", 3000]


@pytest.mark.parametrize("field", ["lines", "counts", "bySku"])
def test_only_a_large_item_can_run_out_of_time(field, monkeypatch):
    monkeypatch.setattr(time_limit, "seconds", 0)
    with pytest.raises(InvalidValue, match="the limit for one value") as caught:
        encode(SCHEMA, {"first": "a" * 70_000, field: LARGE[field]})
    assert (caught.value.cause, caught.value.path) == (Cause.TOO_LARGE, [])
    assert encode(SCHEMA, {"counts": [1]}) == b"\x1a\x01\x01"


def test_one_call_makes_no_more_than_its_limit():
    codec = compile_codec(SCHEMA, Rules(max_encoded_bytes=8))
    item = Raw(json.dumps({"first": "a"}).encode())
    assert codec.encode([item, Raw(b"null"), item], b"P") == [b"P\n\x01a", None, b"P\n\x01a"]
    with pytest.raises(InvalidValue, match="over 8 bytes") as caught:
        codec.encode([item] * 3, b"P")
    assert (caught.value.index, caught.value.cause) == (2, Cause.TOO_LARGE)
