"""A Pulsar topic's schemas and messages, through Pulsar's own admin API and Python client."""

import json
from contextlib import closing

import pulsar as pulsar_client


def flags(pulsar):
    return "--pulsar", pulsar.url, "--pulsar-admin", pulsar.admin_url


def connect(pulsar, **options):
    quiet = pulsar_client.ConsoleLogger(pulsar_client.LoggerLevel.Error)
    return closing(pulsar_client.Client(pulsar.url, logger=quiet, **options))


def place(topic):
    return topic if "/" in topic else f"public/default/{topic}"


def upload(pulsar, topic, type, schema="", properties=None):
    text = schema if isinstance(schema, str) else json.dumps(schema)
    body = {"type": type, "schema": text, "properties": properties or {}}
    pulsar.request("POST", f"/admin/v2/schemas/{place(topic)}/schema", body).checked()


def versions(pulsar, topic):
    reply = pulsar.request("GET", f"/admin/v2/schemas/{place(topic)}/schemas").checked()
    return [(found["version"], found["type"]) for found in reply.json["getSchemaResponses"]]


def exists(pulsar, topic):
    return pulsar.request("GET", f"/admin/v2/persistent/{place(topic)}/partitions").status == 200


def subscribe(pulsar, topic):
    """Without a subscription, Pulsar may discard the topic's messages when it moves. Returns the topic."""
    pulsar.request("PUT", f"/admin/v2/persistent/{place(topic)}/subscription/keep").checked()
    return topic


def read(pulsar, topic, **options):
    """Every stored message, partition by partition."""
    messages = []
    with connect(pulsar, **options) as client:
        for partition in client.get_topic_partitions(topic):
            reader = client.create_reader(partition, pulsar_client.MessageId.earliest)
            while reader.has_message_available():
                messages.append(reader.read_next(30_000))
            reader.close()
    return messages


def id_of(message):
    id = message.message_id()
    return f"{id.ledger_id()}:{id.entry_id()}:{id.partition()}:{id.batch_index()}"
