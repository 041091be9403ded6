import json
import tracemalloc

import pytest

from sidecar.dialects import Call
from sidecar.dialects.confluent_v2 import Produce
from sidecar.dialects.light4j import OneTopic
from sidecar.errors import Refused


def call(body, require_memory=lambda size: None):
    headers = {"Content-Type": "application/vnd.kafka.json.v2+json"}
    return Call({"topic": "t"}, {}, headers, body, require_memory)


@pytest.mark.parametrize("name", ["x` - at `$.nowhere", "x` - at `$.valueFormat"])
def test_an_unknown_field_whose_name_reads_as_a_path_is_refused(name):
    with pytest.raises(Refused, match="unknown field"):
        OneTopic(10).parse(call(json.dumps({name: 1}).encode()))


@pytest.mark.parametrize("first", [b"null", b'"null"'])
def test_records_are_counted_before_they_are_built_even_if_the_member_is_repeated(first):
    body = b'{"records":%b,"records":[%b{}]}' % (first, b"{}," * 100_000)
    tracemalloc.start()
    try:
        with pytest.raises(Refused, match="over 10 records"):
            Produce(10).parse(call(body))
        assert tracemalloc.get_traced_memory()[1] < len(body)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("member", [b"headers", b"\\u0068eaders"])
def test_memory_for_headers_is_asked_for_before_they_are_built(member):
    headers = json.dumps({f"h{n}": "" for n in range(100_000)}).encode()
    asked = []
    OneTopic(10).parse(call(b'{"records":[{"value":1,"%b":%b}]}' % (member, headers), asked.append))
    assert sum(asked) > 100 * 100_000


@pytest.mark.parametrize("padding", range(256 * 1024 - 30, 256 * 1024 - 18))
def test_a_long_body_is_checked_for_utf8_wherever_a_character_falls(padding):
    body = ('{"records":[{"value":"' + "a" * padding + '😀"}]}').encode()
    assert OneTopic(10).parse(call(body))
    with pytest.raises(Refused, match=f"not UTF-8 .at byte {padding + 22}"):
        OneTopic(10).parse(call(body[:-5] + body[-4:]))
