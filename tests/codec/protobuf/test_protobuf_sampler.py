import json
from random import Random

import pytest
from msgspec import Raw

from sidecar.codec.protobuf import compile_codec
from sidecar.core import Rules
from sidecar.samples import compile_sampler
from tests.codec.protobuf.samples import (
    EDITION,
    LEGACY,
    MODERN,
    WELL_KNOWN,
    library_bytes,
    proto,
    proto3,
    reserialized,
)


@pytest.mark.parametrize("schema", [MODERN, LEGACY, EDITION, WELL_KNOWN])
def test_samples_vary_and_are_valid(schema):
    sample, codec = compile_sampler(schema, Rules()), compile_codec(schema, Rules())
    values = [sample(Random(seed)) for seed in range(3)]
    payloads = codec.encode([Raw(json.dumps(value).encode()) for value in values], b"")
    assert len(set(payloads)) == 3
    for value, payload in zip(values, payloads, strict=True):
        assert reserialized(schema, payload) == library_bytes(schema, value)


def test_samples_suit_the_chosen_message_and_its_field_names():
    schema = proto3("message A {} message B { string email = 1; int32 month = 2; }")
    value = compile_sampler(schema, Rules(message="B"))(Random(0))
    assert value["email"].endswith("@example.com")
    assert 1 <= value["month"] <= 12


@pytest.mark.parametrize(("label", "most_bytes"), [("repeated", 5000), ("required", 50_000)])
def test_sampling_a_recursive_message_ends(label, most_bytes):
    fields = "".join(f"{label} Tree branch{number} = {number};" for number in range(1, 6))
    sample = compile_sampler(proto(f'syntax = "proto2"; message Tree {{ {fields} }}'), Rules())
    assert len(json.dumps(sample(Random(0)))) < most_bytes
