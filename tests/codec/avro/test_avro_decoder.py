from datetime import UTC, date, datetime, time
from decimal import Decimal
from random import Random
from uuid import UUID

import pytest

from sidecar.codec import avro
from sidecar.core import Rules
from sidecar.errors import BadSchema
from sidecar.samples import compile_sampler
from tests.codec.avro.avro_support import array, encode, enum, fixed, logical, record, schema_of

CHAIN = record("Link", next=["null", "Link"])
TICKET = "0f8e2c1a-5b7d-4c3e-9a10-abcdef012345"


def decode(spec, payload, **options):
    return avro.compile_decoder(schema_of(spec), (), **options)(payload)


@pytest.mark.parametrize(
    ("spec", "text", "value"),
    [
        (logical("long", "timestamp-millis"), "1001", datetime(1970, 1, 1, 0, 0, 1, 1000, UTC)),
        (logical("long", "timestamp-millis"), str(2**62), 2**62),
        (logical("long", "timestamp-nanos"), "1", 1),
        (logical("long", "local-timestamp-micros"), "1", datetime(1970, 1, 1, microsecond=1)),
        (logical("int", "date"), "-1", date(1969, 12, 31)),
        (logical("int", "date"), "2000000000", 2000000000),
        (logical("int", "time-millis"), '"08:30"', time(8, 30)),
        (logical("string", "uuid"), f'"{TICKET}"', UUID(TICKET)),
        (logical("bytes", "decimal", precision=40, scale=39), "0." + "1" * 39, Decimal("0." + "1" * 39)),
        (logical("bytes", "decimal"), '"ÿ"', b"\xff"),
        (logical("bytes", "big-decimal"), "-12.50", Decimal("-12.50")),
        (fixed(0), '""', b""),
        (enum("E", "a-b"), '"a-b"', "a-b"),
        (record("a-b.R", f=("int", "bad")), '{"f":1}', {"f": 1}),
    ],
)
def test_reads_what_was_written(spec, text, value):
    assert decode(spec, encode(spec, text, check_times=False)) == value


def test_reads_the_deepest_value_that_can_be_written():
    assert decode(CHAIN, encode(CHAIN, '{"next":' * 200 + "null" + "}" * 200))["next"]["next"]


def test_reads_blocks_that_give_their_size():
    assert decode(array("int"), b"\x03\x04\x02\x04\x02\x06\x00") == [1, 2, 3]


def test_top_level_bytes_may_lack_their_length():
    assert decode("bytes", b"\x02a", bare_bytes=True) == b"\x02a"
    assert decode("bytes", b"\x02a") == b"a"


@pytest.mark.parametrize(
    ("spec", "payload"),
    [
        ("int", b""),
        ("int", b"\x02\x02"),
        ("string", b"\x06a"),
        ("string", b"\x02\xff"),
        ("string", b"\x01a"),
        ("bytes", b"\xfe" * 8 + b"\x7f"),
        (enum("E", "A"), b"\x02"),
        (enum("E", "A"), b"\x01"),
        (["null", "int"], b"\x04"),
        (["int", "null"], b"\x01"),
        ("boolean", b"\x02"),
        ("int", b"\xff" * 4 + b"\x7f"),
        (array("null"), b"\xfe" * 8 + b"\x7f"),
        (CHAIN, b"\x02" * 1_000_000),
    ],
    ids=lambda part: str(part)[:30],
)
def test_bad_bytes_raise_value_error(spec, payload):
    with pytest.raises(ValueError, match="Avro schema"):
        decode(spec, payload)


def test_the_sampler_ends_on_recursive_schemas_and_varies():
    tree = record("Tree", name="string", kids=array("Tree"), left=["Tree", "null"], right=["Tree", "int"])
    sample = compile_sampler(schema_of(tree), Rules())
    assert len({str(sample(Random(seed))) for seed in range(10)}) == 10


def test_the_sampler_says_when_no_value_exists():
    with pytest.raises(BadSchema, match="no example"):
        compile_sampler(schema_of(record("R", f="R")), Rules())(Random(0))
