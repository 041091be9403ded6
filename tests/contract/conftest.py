"""Each broker behind one face, with a sidecar in front of it."""

from dataclasses import dataclass

import pytest

from tests.services import pulsar_topics
from tests.services.kafka import Kafka
from tests.services.pulsar import Pulsar
from tests.services.sidecar import Sidecar


@dataclass
class Written:
    position: dict  # as a reply gives it
    key: str | None
    value: bytes | None
    headers: dict
    timestamp: int

    @property
    def partition(self):
        return self.position["partition"]


class OnKafka:
    def __init__(self, kafka):
        self.service = kafka
        self.flags = "--kafka", kafka.servers

    def create_topic(self, partitions=1):
        return self.service.create_topic(partitions=partitions)

    def exists(self, topic):
        return topic in self.service.admin().list_topics(timeout=30).topics

    def read(self, topic):
        return [
            Written(
                {"partition": message.partition(), "offset": message.offset()},
                None if message.key() is None else message.key().decode(),
                message.value(),
                {name: value.decode() for name, value in message.headers() or ()},
                message.timestamp()[1],
            )
            for message in self.service.read(topic)
        ]


class OnPulsar:
    def __init__(self, pulsar):
        self.service = pulsar
        self.flags = pulsar_topics.flags(pulsar)

    def create_topic(self, partitions=0):
        topic = self.service.create_topic(partitions=partitions)
        # Pulsar may discard what no subscription waits for.
        path = f"/admin/v2/persistent/public/default/{topic}/subscription/keeper"
        self.service.request("PUT", path, {"ledgerId": -1, "entryId": -1}).checked()
        return topic

    def exists(self, topic):
        return pulsar_topics.exists(self.service, topic)

    def read(self, topic):
        return [
            Written(
                {
                    "partition": max(message.message_id().partition(), 0),
                    "messageId": pulsar_topics.id_of(message),
                },
                message.partition_key() or None,
                None if message.has_null_value() else message.data(),
                message.properties(),
                message.event_timestamp(),
            )
            for message in pulsar_topics.read(self.service, topic)
        ]


_BROKERS = {"kafka": (OnKafka, Kafka), "pulsar": (OnPulsar, Pulsar)}


@pytest.fixture(scope="module", params=_BROKERS)
def broker(request):
    return _BROKERS[request.param][0](request.getfixturevalue(request.param))


@pytest.fixture(params=_BROKERS)
def own_broker(request):
    """One that the test may kill."""
    face, service = _BROKERS[request.param]
    with service() as started:
        yield face(started)


@pytest.fixture(scope="module")
def front(broker):
    with Sidecar(*broker.flags, config={"topic_defaults": {"value_format": "string"}}) as sidecar:
        yield sidecar
