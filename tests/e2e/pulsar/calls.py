import uuid
from urllib.parse import quote


def produce(sidecar, topic, *records, query="", **envelope):
    return sidecar.post(f"/producers/{quote(topic, safe='')}{query}", {"records": records, **envelope})


def say(sidecar, topic, *records, **options):
    """Schemaless text; a record that is a string is its own value."""
    records = [{"value": record} if isinstance(record, str) else record for record in records]
    return produce(sidecar, topic, *records, valueFormat="string", **options)


def refusal(reply, status=400):
    assert reply.status == status, reply.text
    return reply.json["description"]


def tally(*more_fields, count="int"):
    return {"type": "record", "name": "Tally", "fields": [{"name": "count", "type": count}, *more_fields]}


NOTE = {"name": "note", "type": "string", "default": "none"}


def create_namespace(pulsar, **policies):
    namespace = f"public/ns-{uuid.uuid4().hex[:12]}"
    pulsar.request("PUT", f"/admin/v2/namespaces/{namespace}", policies).checked()
    return namespace
