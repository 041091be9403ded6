import json
import re

import msgspec
import pytest
from multidict import CIMultiDict

from sidecar.config import Settings
from sidecar.core import Format
from sidecar.dialects import Call
from sidecar.dialects.events import Events
from sidecar.dialects.events.query import PARAMETERS
from sidecar.errors import Cause, ConfigError, Refused
from sidecar.web.router import MAX_REMEMBERED, Route, Router

EVENT = {"specversion": "1.0", "id": "1", "source": "/s", "type": "t"}
BINARY = [(f"ce-{name}", value) for name, value in EVENT.items()]
STRUCTURED, BATCH = "application/cloudevents+json", "application/cloudevents-batch+json"


def parse(body, content_type="application/json", query=None, headers=(), **own):
    dialect = Events(msgspec.convert({"topic_defaults": own, "limits": {"max_records": 5}}, Settings))
    headers = CIMultiDict([*headers, *([("Content-Type", content_type)] if content_type else [])])
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    [batch] = dialect.parse(Call({"topic": "t"}, query or {}, headers, body, lambda size: None))
    return batch


def values(batch):
    assert not batch.unreadable
    return list(map(bytes, batch.values))


def faults(batch):
    return " ".join(map(str, batch.unreadable.values()))


@pytest.mark.parametrize(
    "content_type", [None, "Application/JSON; charset=UTF-8", "application/vnd.api+json", "text/json"]
)
def test_json_under_each_of_its_names(content_type):
    batch = parse('\ufeff [1, "é"]\r\n'.encode(), content_type)
    assert (values(batch), batch.value_ref.raw) == (['[1, "é"]'.encode()], False)


@pytest.mark.parametrize(
    "name", ["x-ndjson", "ndjson", "jsonl", "x-jsonlines", "stream+json", "x-json-stream"]
)
@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r", b" \n\t\n", b"\n" * 100_000], ids=len)
def test_lines_under_each_name_and_ending(name, end):
    lines = [b"{}", '"a\u2028b"'.encode(), b"3"]
    assert values(parse(end + end.join(lines), f"application/{name}")) == lines


@pytest.mark.parametrize("line", [b"1 2", b"{}{}", b"12-5", b"[" * 5000, b'"\\ud800"', b"NaN"], ids=len)
def test_a_line_is_one_value_or_a_bad_record(line):
    batch = parse(b"1\n%b\n3\n" % line, "application/x-ndjson")
    assert (list(batch.unreadable), list(map(bytes, batch.values))) == ([1], [b"1", line, b"3"])


@pytest.mark.parametrize("count", [6, 200_000])
def test_the_limit_on_records(count):
    for body, content_type in ((b"1\n\n" * count, "application/x-ndjson"), ([1] * count, "application/json")):
        with pytest.raises(Refused) as refused:
            parse(body, content_type, {"split": "true"})
        assert refused.value.cause is Cause.TOO_LARGE
    assert len(values(parse([[1] * count] * 5, query={"split": "true"}))) == 5


def test_an_unstated_type_follows_the_topic():
    assert (
        parse(b"a=1", "application/x-www-form-urlencoded", value_format="string").value_ref.format
        is Format.STRING
    )
    assert "Content-Type" in faults(parse(b"a=1", "application/x-www-form-urlencoded", value_format="json"))


@pytest.mark.parametrize(
    ("body", "content_type", "query", "says"),
    [
        (b" \n", "application/json", {}, "the body is empty"),
        (b"\n\n", "application/x-ndjson", {}, "the body is empty"),
        (b"a", "text/plain", {"split": "true"}, "split is for a JSON array"),
        (b"a", "text/plain; charset=utf-16", {}, "charset"),
        (b"a", "application/cloudevents+avro", {}, "event format"),
        (b"a", "avro/binary", {"format": "json"}, "the format is JSON"),
        (b"1", None, {"partition": "-1"}, "partition: expected a whole number"),
        (b"1", None, {"schemaId": "2147483648"}, "schemaId: expected"),
        (b"1", None, {"format": "xml"}, "format: expected one of"),
    ],
)
def test_faults_of_the_whole_request(body, content_type, query, says):
    with pytest.raises(Refused, match=says):
        parse(body, content_type, query)


@pytest.mark.parametrize(
    ("body", "content_type", "says"),
    [
        (b"{}\n{}", "application/json", "application/x-ndjson"),
        (b"caf\xe9", "text/plain", "not UTF-8"),
        ("é".encode(), "text/plain; charset=ISO-8859-1", "charset is not UTF-8"),
        (EVENT | {"id": None}, STRUCTURED, "has no id"),
        (EVENT | {"specversion": "0.3"}, STRUCTURED, 'specversion: expected "1.0"'),
        (EVENT | {"time": "2027-02-30T00:00:00Z"}, STRUCTURED, "time: expected"),
        (EVENT | {"my_ext": "x"}, STRUCTURED, "lower-case letters"),
        (EVENT | {"ext": {"a": 1}}, STRUCTURED, "ext: expected a string"),
        (EVENT | {"data": 1, "data_base64": "AA=="}, STRUCTURED, "not both"),
        (EVENT | {"data_base64": "!"}, STRUCTURED, "base64"),
        (EVENT | {"partitionkey": "k", "data": None}, STRUCTURED, "tombstone"),
        ([EVENT, 5], BATCH, "records[1]: expected a CloudEvent"),
        (
            [EVENT | {"data": 1}, EVENT | {"data_base64": "", "datacontenttype": "avro/binary"}],
            BATCH,
            "on its own",
        ),
    ],
)
def test_faults_of_one_record(body, content_type, says):
    assert says in faults(parse(body, content_type))


@pytest.mark.parametrize(
    ("headers", "says"),
    [
        (BINARY[1:], "no specversion"),
        ([*BINARY, ("CE-ID", "2")], "repeated"),
        ([*BINARY, ("ce-subject", "%C0%A0")], "not UTF-8"),
    ],
)
def test_faults_of_a_binary_event(headers, says):
    assert says in faults(parse({}, headers=headers))


def test_attributes_take_their_canonical_text():
    structured = parse(EVENT | {"n": 5, "b": True, "unset": None, "s": "a é", "data": "x"}, STRUCTURED)
    binary = parse("x", None, headers=[*BINARY, ("Ce-N", "5"), ("ce-b", "true"), ("ce-s", '"a\\ %c3%a9"')])
    assert (structured.headers, values(structured)) == (binary.headers, values(binary))
    assert structured.headers[0][4:] == [
        ("ce_n", b"5"),
        ("ce_b", b"true"),
        ("ce_s", "a é".encode()),
        ("content-type", b"application/json"),
    ]


def test_the_query_beats_the_partitionkey_which_beats_the_key_field():
    sent = [EVENT | {"data": {"id": 1}, "partitionkey": "p"}, EVENT | {"data": {"id": 2}}]
    assert list(map(bytes, parse(sent, BATCH, key_field="/id").keys)) == [b'"p"', b"2"]
    assert list(map(bytes, parse(sent, BATCH, {"key": "q"}, key_field="/id").keys)) == [b"q", b"q"]


@pytest.mark.parametrize(
    ("pointer", "key"),
    [
        ("/a~1b/m~0n", b"1"),
        ("/list/1/0", b'"zero"'),
        ("/é", b"12345678901234567890123"),
        ("/list/2", None),
        ("/é/x", None),
    ],
)
def test_pointers(pointer, key):
    batch = parse(
        {"a/b": {"m~n": 1}, "list": [0, {"0": "zero"}], "é": 12345678901234567890123}, key_field=pointer
    )
    assert bytes(batch.keys[0]) == key if key else "no such member" in faults(batch)


def test_a_repeated_header_is_copied_once():
    batch = parse({}, headers=[("x-tag", "a"), ("X-Tag", "b")], copy_headers=["X-Tag", "X-Absent"])
    assert batch.headers == [[("X-Tag", b"a, b")]]


@pytest.mark.parametrize(
    "own",
    [
        *({"key_field": pointer} for pointer in ("id", "$.id", "", "/a~2")),
        *(
            {"copy_headers": [name]}
            for name in ("authorization", "Cookie", "Proxy-Authorization", "X-Scope-Token")
        ),
        *(
            {"copy_headers": [name]}
            for name in ("X-Api-Key", "__value_schema_id", "avro.schema.value", "X-*")
        ),
    ],
)
def test_settings_that_stop_the_start(own):
    with pytest.raises(ConfigError, match=re.escape(f"topics.t.{next(iter(own))}")):
        Events(msgspec.convert({"topics": {"t": own}}, Settings))


@pytest.fixture
def router():
    return Router(
        [Route("POST", "/events/{topic}", None, switches=("dryRun", "split"), parameters=PARAMETERS)]
    )


@pytest.mark.parametrize(
    ("query", "read"),
    [
        ("key=a+b%2B%C3%A9&split", {"key": "a b+é", "split": "true"}),
        ("schema_id=3&ts=1&key=key=x&dryRun=no", {"schemaId": "3", "key": "key=x"}),
        ("hub.verify_key=x&key=", {"key": ""}),
        ("Key=a", {"key": "a"}),
    ],
)
def test_queries(router, query, read):
    assert router.match("POST", f"/events/t?{query}").query == read


@pytest.mark.parametrize(
    ("query", "says"),
    [
        ("keys=a", 'mean "key"'),
        ("valueSchemaId=1", 'mean "schemaId"'),
        ("key=a&key=b", "twice"),
        ("key=%FF", "UTF-8"),
    ],
)
async def test_queries_that_are_refused(router, query, says):
    with pytest.raises(Refused, match=says):
        await router.match("POST", f"/events/t?{query}").route.handler(None, None, None)


def test_urls_that_never_repeat_push_nothing_out(router):
    router.match("POST", "/events/steady")
    for number in range(MAX_REMEMBERED + 1):
        assert router.match("POST", f"/events/t?key={number}").query == {"key": str(number)}
        router.match("POST", f"/events/t?signature={number}")
    assert (("POST", "/events/steady") in router.known, len(router.known)) == (True, 2)
