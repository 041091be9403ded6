"""A small request cannot make one call of `encode` write, or keep, without bound."""

import json

import pytest
from msgspec import Raw

from sidecar.codec import avro, avro_json
from sidecar.core import Rules
from sidecar.errors import Cause, InvalidValue
from tests.codec.avro.avro_support import array, encode, fixed, record, reference_bytes, schema_of

WIDE = record("Wide", **{f"f{index}": (["null", "string"], None) for index in range(200)})
WORDY = record("Wordy", text=("string", "x" * 1000))


def run(module, spec, values, **rules):
    items = [Raw(json.dumps(value).encode()) for value in values]
    return module.compile_codec(schema_of(spec), Rules(**rules)).encode(items, b"P")


def too_large(*arguments, **rules):
    with pytest.raises(InvalidValue) as caught:
        run(*arguments, **rules)
    assert caught.value.cause is Cause.TOO_LARGE
    return caught.value


@pytest.mark.parametrize("module", [avro, avro_json])
@pytest.mark.parametrize(
    ("spec", "values"),
    [
        (record("R", f="string"), [{"f": "text"}] * 3),
        (record("R", f="int"), [{"f": 1}, None, {"f": 1.0}]),
        (WORDY, [{}] * 3),
        (array(WIDE), [[{}] * 300, [{"f1": "x"}]]),
        (array(fixed(500, logicalType="decimal", precision=9)), [[1] * 10]),
        ([array(WORDY), "string"], [[{}] * 10]),
    ],
    ids=["text", "both loops", "default", "optional fields", "decimals", "union"],
)
def test_the_limit_is_on_the_bytes_of_the_whole_call(module, spec, values):
    written = run(module, spec, values)
    size = max(sum(map(len, filter(None, made))) for made in (written, run(avro, spec, values)))
    assert run(module, spec, values, max_encoded_bytes=size) == written
    error = too_large(module, spec, values, max_encoded_bytes=size - 2)
    assert error.index == len(values) - 1
    assert f"{size - 2} bytes (twice limits.max_body_bytes)" in error.problem


@pytest.mark.parametrize("item", [WIDE, WORDY], ids=["optional fields", "default"])
def test_a_record_is_refused_before_its_end_is_reached(item):
    too_large(avro, array(item), [[{}] * 10_000 + ["wrong"]], max_encoded_bytes=100_000)


def test_many_items_with_many_optional_fields_are_written():
    items = [{"f7": "x"}] * 6000  # past the count that is read into structs
    assert encode(array(WIDE), json.dumps(items)) == reference_bytes(array(WIDE), items)


def test_optional_fields_that_write_nothing_are_counted():
    empty = record("Empty", **{f"f{index}": ("null", None) for index in range(250)})
    assert "optional fields" in too_large(avro, array(empty), [[{}] * 40_000]).problem


def test_nested_lookalike_records_cannot_each_keep_a_copy_of_a_long_string():
    spec = record("A", next=["null", "A", record("B", next=["null", "A", "B"], mark="string")], mark="int")
    value = {"next": None, "mark": "x" * 500_000}
    for _ in range(50):
        value = {"next": value, "mark": ""}
    assert "tag each object" in too_large(avro, spec, [{"next": value, "mark": 0}]).remedy
