import json

from tests.e2e.streams import as_lines, codes, records_path, reports
from tests.e2e.tallies import tally_schema
from tests.services import pulsar_topics


def test_a_stream_that_changes_schema_keeps_its_order_and_each_records_version(start_sidecar, pulsar):
    sidecar, topic = start_sidecar(*pulsar_topics.flags(pulsar)), pulsar.create_topic()
    for text in (tally_schema(), tally_schema("note")):
        pulsar_topics.upload(pulsar, topic, "AVRO", text)
    versions = [0, 0, 1, 0, 1, 1]
    records = [
        {"key": {"data": str(n)}, "value": {"schema_version": version, "data": {"count": n}}}
        for n, version in enumerate(versions)
    ]
    records.insert(3, {"value": {"schema_version": 1, "data": {}}})
    found = reports(sidecar.post(records_path(topic), as_lines(records)).body)
    assert codes([found.pop(3)]) == [400]
    assert [report["value"]["schema_version"] for report in found] == versions
    assert [
        (m.partition_key(), ord(m.schema_version()[-1:]), pulsar_topics.id_of(m))
        for m in pulsar_topics.read(pulsar, topic)
    ] == [(str(n), versions[n], report["message_id"]) for n, report in enumerate(found)]


def test_v2_gives_message_ids_and_both_say_when_nothing_is_stored(start_sidecar, pulsar):
    sidecar, topic = start_sidecar(*pulsar_topics.flags(pulsar)), pulsar.create_topic()
    body, v2 = {"records": [{"value": [1]}]}, {"Content-Type": "application/vnd.kafka.json.v2+json"}
    [position] = sidecar.post(f"/topics/{topic}", body, v2).checked().json["offsets"]
    [message] = pulsar_topics.read(pulsar, topic)
    assert (json.loads(message.data()), pulsar_topics.id_of(message)) == ([1], position["message_id"])
    fleeting = pulsar.create_topic(persistent=False).replace("/", "%2F")
    assert sidecar.post(f"/topics/{fleeting}", body, v2).json["stored"] is False
    assert (
        sidecar.post(records_path(fleeting), {"value": {"type": "JSON", "data": 1}}).json["stored"] is False
    )
