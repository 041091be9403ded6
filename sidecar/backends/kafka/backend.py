"""Kafka's parts, with a registry that speaks Confluent's API."""

import re
from collections.abc import Generator
from functools import cached_property

from sidecar.backends import Forwarder
from sidecar.backends.kafka.broker import KafkaBroker
from sidecar.config import Settings
from sidecar.config.topic_table import with_topic_table
from sidecar.core import Registry, TopicNames
from sidecar.errors import ConfigError, quote
from sidecar.serializers.choice import Chooser
from sidecar.stored import Span, Stored


class KafkaNames:
    def canonical(self, topic: str) -> str | None:
        return topic

    def canonical_pattern(self, pattern: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9._*-]+", pattern):
            raise ConfigError(f"no Kafka topic fits {quote(pattern)}; the only wildcard is *")
        return pattern


class KafkaBackend:
    names: TopicNames = KafkaNames()
    chooser: type[Chooser] = Chooser
    key_format: str | None = None
    keeps_schemas = False

    def __init__(self, settings: Settings, *, embedded: bool = False) -> None:
        """`embedded` is librdkafka's in-memory cluster, which does not answer admin calls."""
        if not settings.kafka.servers:
            raise ConfigError(
                "no broker is named: give --kafka HOST:PORT, --pulsar URL and --pulsar-admin URL, or "
                "--config FILE (or run `sidecar dev`, which needs none)"
            )
        self.settings = with_topic_table(settings, self.names)
        self.delivery_timeout = settings.kafka.delivery_timeout
        self._embedded = embedded

    @cached_property
    def broker(self) -> KafkaBroker:
        return KafkaBroker(self.settings.kafka, read_configs=not self._embedded)

    @cached_property
    def registry(self) -> Registry | None:
        if not self.settings.registry.url:
            return None
        from sidecar.schemas.registry import RegistryClient

        return RegistryClient(self.settings.registry)

    def forwarder(self, spool_id: str) -> Forwarder:
        from sidecar.backends.kafka.forwarder import KafkaForwarder

        return KafkaForwarder(
            self.settings.kafka, self.broker.metadata, spool_id, self.settings.audit.target != "none"
        )

    def read_topic(self, topic: str, span: Span, *, by_schema: bool) -> Generator[list[Stored], None, None]:
        from sidecar.backends.kafka.consuming import read_topic

        return read_topic(self.settings.kafka, topic, span)

    async def greet(self) -> str:
        return f"cluster {quote(await self.broker.cluster_id())} answers"

    async def require_write_access(self, topic: str) -> None:
        from sidecar.backends.kafka.permissions import require_write_access

        await require_write_access(self.settings.kafka, topic)
