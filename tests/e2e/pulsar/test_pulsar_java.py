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


def java_tally(*more_fields):
    return tally(*more_fields) | {"namespace": "Oracle"}


@pytest.fixture(scope="module")
def both(pulsar, registering):
    """What the sidecar answered, and what Java saw."""
    topics = {name: pulsar.create_topic() for name in ("tallies", "readings", "protos")}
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


def test_native_protobuf_is_read_by_its_stored_definition(both):
    assert both[1]["proto"] == 5


def test_keys_land_where_java_puts_them(both):
    ours, java = both
    assert ours["partitions"] == java["partitions"]
    assert set(java["partitions"]) == set(range(7))
