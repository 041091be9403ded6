"""Text that Confluent would read as something that its sender hardly meant."""

import pytest

V2 = {"Content-Type": "application/vnd.kafka.avro.v2+json"}
MONEY = '{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}'


def test_a_quoted_decimal_is_not_read_as_bytes_unless_the_topic_says_so(start_sidecar, kafka, registry):
    unsaid, said = kafka.create_topic(), kafka.create_topic()
    config = {"topics": {said: {"bytes_encoding": "avro"}}}
    sidecar = start_sidecar("--kafka", kafka.servers, "--registry", registry.url, config=config)

    def post(topic, value):
        id = registry.register(f"{topic}-value", MONEY)
        return sidecar.post(f"/topics/{topic}", {"value_schema_id": id, "records": [{"value": value}]}, V2)

    for text in ("9.5", "100", "B88=", "\u0004Ò"):
        reply = post(unsaid, text)
        assert (reply.status, "bytes_encoding" in reply.text) == (400, True)
    assert post(unsaid, 12.34).status == post(said, "9.5").status == 200
    assert [m.value()[5:] for m in kafka.read(unsaid) + kafka.read(said)] == [b"\x04\xd2", b"9.5"]


@pytest.mark.parametrize(
    ("timestamp", "written"), [("20260102", []), (0, []), (1767225600.5, [1767225600500])]
)
def test_a_v3_timestamp_in_digits(sidecar, kafka, timestamp, written):
    topic = kafka.create_topic()
    record = {"timestamp": timestamp, "value": {"type": "JSON", "data": 1}}
    assert sidecar.post(f"/v3/clusters/c/topics/{topic}/records", record).status == (200 if written else 400)
    assert [message.timestamp()[1] for message in kafka.read(topic)] == written
