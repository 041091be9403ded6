"""What `sidecar check` asks of Pulsar beyond the Broker seam. None of it creates a topic or a schema."""

from sidecar.brokers.pulsar.broker import PulsarBroker
from sidecar.brokers.pulsar.names import parse_topic
from sidecar.core import Broker, SchemaRef
from sidecar.errors import BadSchema, Cause, Refused


async def greet(broker: Broker) -> str:
    assert isinstance(broker, PulsarBroker)
    try:
        await broker.admin.get("clusters", list[str])
    except Refused as error:
        if error.cause is not Cause.FORBIDDEN:  # which at least shows that it knows us
            raise
    await broker.client.greet()
    return "Pulsar and its admin API answer"


async def require_write_access(broker: Broker, topic: str) -> None:
    assert isinstance(broker, PulsarBroker)
    name = parse_topic(topic)
    try:
        schema = await broker.schemas.fetch(SchemaRef(subject=name.full))
    except BadSchema:  # the line about the topic's schema reports it
        return
    await broker.try_producer(name, schema)
