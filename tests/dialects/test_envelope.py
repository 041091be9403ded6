import json
import tracemalloc

import pytest

from sidecar.dialects.confluent_v2 import Produce
from sidecar.dialects.light4j import OneTopic
from sidecar.errors import Refused


@pytest.mark.parametrize("name", ["x` - at `$.nowhere", "x` - at `$.valueFormat"])
def test_an_unknown_field_whose_name_reads_as_a_path_is_refused(name):
    with pytest.raises(Refused, match="unknown field"):
        OneTopic(10).parse({"topic": "t"}, "", json.dumps({name: 1}).encode())


@pytest.mark.parametrize("first", [b"null", b'"null"'])
def test_records_are_counted_before_they_are_built_even_if_the_member_is_repeated(first):
    body = b'{"records":%b,"records":[%b{}]}' % (first, b"{}," * 100_000)
    tracemalloc.start()
    try:
        with pytest.raises(Refused, match="over 10 records"):
            Produce(10).parse({"topic": "t"}, "application/vnd.kafka.json.v2+json", body)
        assert tracemalloc.get_traced_memory()[1] < len(body)
    finally:
        tracemalloc.stop()
