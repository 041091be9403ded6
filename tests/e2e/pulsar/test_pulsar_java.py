"""Pulsar's Java client as the judge. It starts slowly, so it is run once."""

import json
from pathlib import Path
from random import Random

import pytest

from tests.e2e.pulsar.calls import NOTE, produce, say, tally
from tests.services.java import run_java
from tests.services.pulsar_topics import upload

_random = Random(1)
KEYS = ["alice", "", "é", "東京", "😀 emoji", "\ufeffmark", "a\0b", "polygenelubricants", "long" * 100] + [
    "".join(_random.choices("abZ09-éß語😀", k=_random.randint(1, 40))) for _ in range(100)
]
READING = {
    "note": ["null", "string"],
    "blob": "bytes",
    "price": {"type": "bytes", "logicalType": "decimal", "precision": 25, "scale": 2},
    "id": {"type": "string", "logicalType": "uuid"},
    "at": {"type": "long", "logicalType": "timestamp-millis"},
    "ratio": "float",
    "colour": {"type": "enum", "name": "Colour", "symbols": ["RED", "GREEN"]},
    "series": {"type": "map", "values": {"type": "array", "items": "long"}},
}
UUID = "0f8e2c1a-5b7d-4c3e-9a10-abcdef012345"


def logical(type, name, /, **more):
    return {"type": type, "logicalType": name, **more}


# By field of Oracle.Logical: the type of its items, and each value sent with how Java should print it.
LOGICAL = {
    "instantMillis": (
        logical("long", "timestamp-millis"),
        {
            "2027-03-04T13:00:00+01:00": "2027-03-04T12:00:00Z",
            -1: "1969-12-31T23:59:59.999Z",
            253402300800000: "+10000-01-01T00:00:00Z",
            -62198755200000: "-0001-01-01T00:00:00Z",
            2**63 - 1: "+292278994-08-17T07:12:55.807Z",
        },
    ),
    "instantMicros": (logical("long", "timestamp-micros"), {1804161600000001: "2027-03-04T12:00:00.000001Z"}),
    "instantNanos": (
        logical("long", "timestamp-nanos"),
        {1804161600000000001: "2027-03-04T12:00:00.000000001Z"},
    ),
    "localMillis": (
        logical("long", "local-timestamp-millis"),
        {1804161600000: "2027-03-04T12:00", 253402300800000: "+10000-01-01T00:00"},
    ),
    "localMicros": (logical("long", "local-timestamp-micros"), {-1: "1969-12-31T23:59:59.999999"}),
    "localNanos": (logical("long", "local-timestamp-nanos"), {1: "1970-01-01T00:00:00.000000001"}),
    "days": (logical("int", "date"), {"2027-03-04": "2027-03-04", -719162: "0001-01-01", 59: "1970-03-01"}),
    "timeMillis": (logical("int", "time-millis"), {"12:00": "12:00", 86399999: "23:59:59.999"}),
    "timeMicros": (logical("long", "time-micros"), {1: "00:00:00.000001"}),
    "decimals": (logical("bytes", "decimal", precision=12, scale=10), {0: "0E-10", -1.5: "-1.5000000000"}),
    "fixedDecimals": (logical("fixed", "decimal", name="D", size=4, precision=6, scale=2), {19.9: "19.90"}),
    "bigDecimals": (logical("bytes", "big-decimal"), {"12.50": "12.50", "1e30": "1E+30"}),
    "uuids": (logical("string", "uuid"), {UUID: UUID}),
    "fixedUuids": (logical("fixed", "uuid", name="U", size=16), {UUID: UUID}),
    "durations": (
        logical("fixed", "duration", name="Span", size=12),
        {"AQAAAAIAAAADAAAA": "010000000200000003000000"},
    ),
}


def java_tally(*more_fields):
    return tally(*more_fields) | {"namespace": "Oracle"}


@pytest.fixture(scope="module")
def both(pulsar, registering):
    """What the sidecar answered, and what Java saw."""
    topics = {name: pulsar.create_topic() for name in ("tallies", "readings", "logical", "protos")}
    topics["keyed"] = pulsar.create_topic(partitions=7)
    upload(pulsar, topics["tallies"], "AVRO", java_tally())
    ids = produce(registering, topics["tallies"], {"key": "", "value": {"count": 1}}).json["offsets"]
    changed = [{"value": {"count": 2, "note": "é"}}, {"key": "gone", "value": None}]
    ids += produce(registering, topics["tallies"], *changed, valueSchema=java_tally(NOTE)).json["offsets"]

    fields = [{"name": name, "type": type} for name, type in READING.items()]
    upload(pulsar, topics["readings"], "JSON", {"type": "record", "name": "Reading", "fields": fields})
    reading = {
        "note": {"string": "tagged"},
        "blob": "AP8=",
        "price": "12345678901234567890.1",
        "id": UUID,
        "at": "2026-01-02T04:04:05.678+01:00",
        "ratio": 0.1,
        "colour": "GREEN",
        "series": {"a": ["9007199254740993"]},
    }
    produce(registering, topics["readings"], {"value": reading}, bytesEncoding="base64").checked()
    fields = [{"name": name, "type": {"type": "array", "items": of}} for name, (of, _) in LOGICAL.items()]
    upload(pulsar, topics["logical"], "JSON", {"type": "record", "name": "Logical", "fields": fields})
    sent = {name: list(values) for name, (_, values) in LOGICAL.items()}
    produce(registering, topics["logical"], {"value": sent}, bytesEncoding="base64").checked()
    proto = {
        "valueFormat": "protobuf",
        "valueSchema": 'syntax = "proto3"; message Tally { int32 count = 1; }',
    }
    produce(registering, topics["protos"], {"value": {"count": 5}}, **proto).checked()
    placed = say(registering, topics["keyed"], *({"key": key, "value": "x"} for key in KEYS)).json["offsets"]

    asked = json.dumps(topics | {"keys": KEYS, "tallySchema": json.dumps(java_tally(NOTE))})
    printed = run_java(Path(__file__).with_name("Oracle.java"), pulsar.classpath, pulsar.url, stdin=asked)
    ours = {"ids": [at["messageId"] for at in ids], "partitions": [at["partition"] for at in placed]}
    return ours, json.loads(printed.splitlines()[-1])


def test_a_typed_consumer_reads_across_a_schema_change(both):
    ours, java = both
    assert java["tallies"] == [
        [ours["ids"][0], "", {"count": 1, "note": "none"}],
        [ours["ids"][1], None, {"count": 2, "note": "é"}],
        [ours["ids"][2], "gone", None],
    ]


def test_a_consumer_with_an_incompatible_schema_is_turned_away(both):
    assert both[1]["wrongSchema"] == "IncompatibleSchemaException"


def test_the_json_type_is_read_into_javas_types(both):
    assert both[1]["reading"] == (
        f"tagged [0, -1] 12345678901234567890.10 {UUID} 2026-01-02T03:04:05.678Z 0.1 GREEN "
        f"{{a=[9007199254740993]}}"
    )


def test_java_reads_every_logical_type_of_the_json_type_as_it_was_meant(both):
    assert both[1]["logical"] == {name: list(values.values()) for name, (_, values) in LOGICAL.items()}


def test_native_protobuf_is_read_by_its_stored_definition(both):
    assert both[1]["proto"] == 5


def test_keys_land_where_java_puts_them(both):
    ours, java = both
    assert ours["partitions"] == java["partitions"]
    assert set(java["partitions"]) == set(range(7))
