"""The brokers and the registry: started when first needed, or attached by address."""

from contextlib import ExitStack, closing
from functools import cached_property

from confluent_kafka import Consumer, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from tests.services.client import request
from tests.services.kafka import Kafka
from tests.services.process import wait_until
from tests.services.pulsar import Pulsar
from tests.services.registry import CONTENT_TYPE, Registry

PARTITIONS = 4

# Records are counted by end offset, so they can leave the disk within seconds.
_SHORT_LIVED = {"retention.ms": "5000", "segment.bytes": str(128 << 20), "file.delete.delay.ms": "0"}
_PROMPT_CLEANING = {"log.retention.check.interval.ms": 2000, "log.initial.task.delay.ms": 2000}
_REGISTRY_TYPES = {"avro": "AVRO", "jsonschema": "JSON", "protobuf": "PROTOBUF"}


class KafkaTopics:
    def __init__(self, servers: str, registry_url: str) -> None:
        self.servers = servers
        self.registry_url = registry_url
        self._admin = AdminClient(
            {"bootstrap.servers": servers, "allow.auto.create.topics": False, "log_level": 0}
        )

    def create(self, topic: str) -> None:
        wanted = NewTopic(topic, PARTITIONS, config=_SHORT_LIVED)
        self._admin.create_topics([wanted], request_timeout=20)[topic].result()

        def ready() -> bool:
            # Asking for offsets too soon would leave the topic cached as unknown.
            found = self._admin.list_topics(topic, timeout=20).topics[topic]
            return len(found.partitions) == PARTITIONS and self.count(topic) == 0

        wait_until(ready, f"the leaders of {topic}", ignoring=KafkaException)

    def register(self, topic: str, side: str, format: str, text: str) -> int:
        """Returns the schema's id."""
        schema = {"schema": text, "schemaType": _REGISTRY_TYPES[format]}
        path = f"/subjects/{topic}-{side}/versions"
        reply = request("POST", self.registry_url, path, schema, {"Content-Type": CONTENT_TYPE})
        return reply.checked().json["id"]

    def count(self, topic: str) -> int:
        return sum(self._ends(topic).values())

    def latest_values(self, topic: str, count: int) -> list[bytes]:
        """Up to that many, from the end of the fullest partition."""
        partition, end = max(self._ends(topic).items(), key=lambda each: each[1])
        start = max(0, end - count)
        settings = {"group.id": "unused", "enable.auto.commit": False, "fetch.wait.max.ms": 10}
        with closing(Consumer({"bootstrap.servers": self.servers, **settings})) as consumer:
            consumer.assign([TopicPartition(topic, partition, start)])
            return [message.value() for message in consumer.consume(end - start, timeout=5)]

    def cluster_id(self) -> str:
        return self._admin.list_topics(timeout=20).cluster_id

    def _ends(self, topic: str) -> dict[int, int]:
        ends = {TopicPartition(topic, partition): OffsetSpec.latest() for partition in range(PARTITIONS)}
        answers = self._admin.list_offsets(ends, request_timeout=20)
        return {asked.partition: answer.result().offset for asked, answer in answers.items()}


class PulsarTopics:
    def __init__(self, pulsar: Pulsar) -> None:
        self.url = pulsar.url
        self.admin_url = pulsar.admin_url
        self._pulsar = pulsar

    def create(self, topic: str) -> None:
        self._pulsar.create_topic(topic, PARTITIONS)

    def register(self, topic: str, side: str, format: str, text: str) -> int:
        """Returns the schema's version."""
        schema = {"type": format.upper(), "schema": text, "properties": {}}
        reply = self._pulsar.request("POST", f"/admin/v2/schemas/public/default/{topic}/schema", schema)
        return reply.checked().json["version"]["version"]

    def count(self, topic: str) -> int:
        reply = self._pulsar.request("GET", f"/admin/v2/persistent/public/default/{topic}/partitioned-stats")
        return reply.checked().json["msgInCounter"]


class Services(ExitStack):
    def __init__(self, kafka_servers: str | None, registry_url: str | None) -> None:
        super().__init__()
        self._kafka_servers = kafka_servers
        self._registry_url = registry_url

    @cached_property
    def kafka(self) -> KafkaTopics:
        return KafkaTopics(
            self._kafka_servers
            or self.enter_context(Kafka(settings=_PROMPT_CLEANING, benchmark=True)).servers,
            self._registry_url or self.enter_context(Registry(benchmark=True)).url,
        )

    @cached_property
    def pulsar(self) -> PulsarTopics:
        return PulsarTopics(self.enter_context(Pulsar(benchmark=True)))
