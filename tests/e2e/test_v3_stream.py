import gzip
import signal
import time
from base64 import b64encode

import pytest

from tests.e2e.streams import OpenStream, as_lines, codes, records_path, reports, text_record
from tests.e2e.tallies import metric, schema_id, tally_schema, values
from tests.services.process import wait_until
from tests.services.sidecar import Sidecar
from tests.web.access.issuer import CLAIMS_SETTINGS, Signer


def stream(sidecar, topic, records):
    return reports(sidecar.post(records_path(topic), as_lines(records)).checked().body)


def assert_nothing_is_held(sidecar):
    gauges = [f"sidecar_{what}_in_flight" for what in ("requests", "records", "bytes")]
    wait_until(lambda: not any(metric(sidecar, gauge) for gauge in gauges), "claims to be released")


def test_reports_come_while_the_request_is_open(sidecar, kafka):
    topic = kafka.create_topic()
    with OpenStream(
        sidecar, topic, {"traceparent": (parent := f"00-{'a' * 32}-{'b' * 16}-01")}
    ) as open_stream:
        for offset, text in enumerate(["a", "}{", "c"]):
            line = as_lines([text_record(text)]).strip()
            open_stream.send(line[:-4])
            open_stream.send(line[-4:])
            assert open_stream.report()["offset"] == offset
        open_stream.send()
        assert open_stream.rest() == []
    assert values(kafka, topic) == ["a", "}{", "c"]
    assert kafka.read(topic)[0].headers() == [("traceparent", parent.encode())]


def test_bad_records_fail_alone_and_mixed_schemas_keep_their_order(sidecar, kafka, registry):
    topic = kafka.create_topic(config={"cleanup.policy": "compact", "max.message.bytes": 100_000})
    ids = [registry.register(f"{topic}-value", text) for text in (tally_schema(), tally_schema("note"))]
    faults = {
        1: ({"value": {"schema_id": ids[0], "data": {"count": "x"}}}, 400),
        2: ({"key": {"type": "BINARY", "data": "?"}}, 400),
        4: ({"partition_id": 5}, 40402),
        5: ({"key": None}, 400),
        7: ({"stray": 1}, 400),
        10: ({"value": {"schema_id": 999_999, "data": {}}}, 422),
        11: ({"value": {"type": "yaml", "data": 1}}, 400),
    }
    records, expected = [], []
    for n in range(5000):
        fault, code = faults.get(n % 13, ({}, 200))
        if n == 13:
            fault, code = {"headers": [{"name": "big", "value": b64encode(bytes(150_000)).decode()}]}, 413
        record = {"key": {"data": str(n)}, "value": {"schema_id": ids[n % 2], "data": {"count": n}}}
        records.append(record | fault)
        expected.append(code)
    found = stream(sidecar, topic, records)
    assert codes(found) == expected
    good = [n for n, code in enumerate(expected) if code == 200]
    assert [(found[n]["offset"], found[n]["value"]["schema_id"]) for n in good] == [
        (offset, ids[n % 2]) for offset, n in enumerate(good)
    ]
    assert [(int(m.key()), schema_id(m)) for m in kafka.read(topic)] == [(n, ids[n % 2]) for n in good]
    assert_nothing_is_held(sidecar)


@pytest.mark.parametrize("broken", [b'{"value":}', b",", b"7", b'{"key":{"data":"\xff"}}', b'{"value":{'])
def test_broken_json_ends_the_stream_after_what_came_before(sidecar, kafka, broken):
    topic = kafka.create_topic()
    found = stream(sidecar, topic, [text_record("a"), broken, text_record("b")])
    assert codes(found) == [200, 400]
    assert "the stream ends here" in found[1]["message"]
    assert values(kafka, topic) == ["a"]


def test_an_unknown_topic_is_refused_before_the_stream_starts(sidecar):
    reply = sidecar.post(records_path("no-such-topic"), as_lines([{}, {}]))
    assert (reply.status, reply.json["error_code"]) == (404, 40403)


@pytest.mark.parametrize("breaks", [False, True])
def test_a_caller_may_send_everything_before_it_reads(sidecar, kafka, breaks):
    """Both directions are far more than the sockets hold."""
    topic, count = kafka.create_topic(), 150_000
    half = as_lines([text_record("x")]).replace(b"\n", b" " * 100) * count
    reply = sidecar.post(records_path(topic), half + b"]" + half if breaks else half)
    found = reports(reply.body)
    assert [report.get("offset") for report in found] == [*range(count), *[None] * breaks]


def test_gzip(sidecar, kafka):
    topic, texts = kafka.create_topic(), [str(n) for n in range(10_000)]
    body = gzip.compress(as_lines(map(text_record, texts)))
    reply = sidecar.post(records_path(topic), body, {"Content-Encoding": "gzip"})
    assert codes(reports(reply.body)) == [200] * len(texts)
    assert values(kafka, topic) == texts


@pytest.fixture(scope="module")
def tight(kafka):
    limits = {"max_body_bytes": 2000, "max_records_in_flight": 10, "idle_timeout": 1, "body_timeout": 1}
    with Sidecar("--kafka", kafka.servers, config={"limits": limits}) as sidecar:
        yield sidecar


@pytest.mark.parametrize("size", [2001, 1_000_000])
def test_limits_bound_a_record_and_slow_a_stream_but_do_not_bound_it(tight, kafka, size):
    topic = kafka.create_topic()
    found = stream(tight, topic, [text_record("a")] * 5000 + [text_record("x" * size), text_record("b")])
    assert codes(found) == [200] * 5000 + [413]
    assert_nothing_is_held(tight)


@pytest.mark.parametrize(("last", "setting"), [(b" ", "idle_timeout"), (b'{"value', "body_timeout")])
def test_a_silent_stream_is_ended(tight, kafka, last, setting):
    with OpenStream(tight, kafka.create_topic()) as open_stream:
        open_stream.send(text_record("a"), text_record("b"), last)
        found = open_stream.rest()
    assert codes(found) == [200, 200, 408]
    assert setting in found[2]["message"]


@pytest.mark.parametrize("hangs_up", [True, False])
def test_a_caller_that_never_reads_holds_nothing_for_long(tight, kafka, hangs_up):
    with OpenStream(tight, kafka.create_topic()) as open_stream:
        open_stream.send(b"{}" * 100_000, b'{"value":')
        assert open_stream.response.status == 200
        if not hangs_up:
            assert_nothing_is_held(tight)
    assert_nothing_is_held(tight)
    assert "Traceback" not in tight.log()


def test_shutting_down_ends_a_stream_with_every_written_record_reported(start_sidecar, kafka):
    sidecar, topic = start_sidecar("--kafka", kafka.servers), kafka.create_topic()
    with OpenStream(sidecar, topic) as open_stream:
        open_stream.send(text_record("a"), text_record("b"))
        assert open_stream.report()["offset"] == 0
        open_stream.send(*[text_record("c")] * 20_000)
        sidecar.send_signal(signal.SIGTERM)
        *written, last = open_stream.rest()
    assert "shutting down" in last["message"]
    assert codes(written) == [200] * (len(kafka.read(topic)) - 1)
    assert sidecar.wait() == 0


def test_access_rules_rates_and_expiry_hold_on_the_confluent_routes(start_sidecar, kafka, tmp_path):
    signer, own, other = Signer(), kafka.create_topic(), kafka.create_topic()
    (tmp_path / "key.pem").write_bytes(signer.pem)
    auth = {
        "jwt": CLAIMS_SETTINGS | {"key_file": str(tmp_path / "key.pem"), "clock_skew": 0},
        "rules": [{"subject": "alice", "topics": [own]}],
        "rate_limit": {"records_per_second": 4000},
    }
    sidecar, token = start_sidecar("--kafka", kafka.servers, config={"auth": auth}), signer.bearer()
    assert sidecar.request("GET", "/topics", headers=token).json == [own]
    v2 = token | {"Content-Type": "application/vnd.kafka.json.v2+json"}
    denied = [
        *(
            sidecar.request("GET", f"/topics/{other}{rest}", headers=token)
            for rest in ("", "/partitions", "/partitions/0")
        ),
        sidecar.post(f"/topics/{other}", {"records": [{"value": 1}]}, v2),
        sidecar.post(records_path(other), "{}", token),
        sidecar.post(records_path(other), "{}{}", token),
        sidecar.post(f"{records_path(other)}:batch", {"entries": [{"id": "a"}]}, token),
    ]
    assert {(reply.status, reply.json["error_code"]) for reply in denied} == {(403, 40301)}
    assert codes(reports(sidecar.post(records_path(own), "{}" * 8000, token).body)) == [200] * 8000
    with OpenStream(sidecar, own, signer.bearer(exp=int(time.time()) + 4)) as open_stream:
        open_stream.send({}, {})
        assert codes(open_stream.rest()) == [200, 200, 401]
