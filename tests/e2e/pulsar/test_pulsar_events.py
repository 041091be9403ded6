import json

from tests.e2e.tallies import tally_schema
from tests.services.pulsar_topics import flags, read, upload


def test_events_follow_a_pattern_and_the_topics_schema(start_sidecar, pulsar):
    typed, text = pulsar.create_topic(), pulsar.create_topic()
    upload(pulsar, typed, "AVRO", tally_schema())
    upload(pulsar, text, "STRING")
    sidecar = start_sidecar(*flags(pulsar), config={"topics": {f"{typed[:-1]}*": {"key_field": "/count"}}})
    event = {
        "specversion": "1.0",
        "id": "1",
        "source": "/s",
        "type": "t",
        "partitionkey": "p",
        "data": {"count": 3},
    }

    sidecar.post(f"/events/public%2Fdefault%2F{typed}", {"count": 1}).checked()
    sidecar.post(f"/events/{typed}?key=k", b"\x04", {"Content-Type": "avro/binary"}).checked()
    sidecar.post(
        f"/events/{typed}", json.dumps(event), {"Content-Type": "application/cloudevents+json"}
    ).checked()
    sidecar.post(f"/events/{text}?key=k", "é", {"Content-Type": "text/plain"}).checked()

    messages = read(pulsar, typed)
    assert [(m.partition_key(), m.data()) for m in messages] == [
        ("1", b"\x02"),
        ("k", b"\x04"),
        ("p", b"\x06"),
    ]
    assert messages[2].properties().items() >= {"ce_id": "1", "content-type": "application/avro"}.items()
    assert [m.data().decode() for m in read(pulsar, text)] == ["é"]
