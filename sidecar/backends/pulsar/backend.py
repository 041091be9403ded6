"""Pulsar's parts. The broker keeps the schemas too."""

from collections.abc import Generator
from functools import cached_property

from sidecar.backends import Forwarder
from sidecar.backends.pulsar.broker import PulsarBroker
from sidecar.backends.pulsar.choice import PulsarChooser
from sidecar.backends.pulsar.names import PulsarNames, parse_topic
from sidecar.backends.pulsar.settings import for_pulsar
from sidecar.config import Settings
from sidecar.core import Registry, SchemaRef, TopicNames
from sidecar.errors import BadSchema, Cause, Refused
from sidecar.serializers.choice import Chooser
from sidecar.stored import Span, Stored


class PulsarBackend:
    names: TopicNames = PulsarNames()
    chooser: type[Chooser] = PulsarChooser
    key_format: str | None = "string"
    keeps_schemas = True

    def __init__(self, settings: Settings) -> None:
        self.settings = for_pulsar(settings)
        self.delivery_timeout = settings.pulsar.delivery_timeout

    @cached_property
    def broker(self) -> PulsarBroker:
        return PulsarBroker(self.settings.pulsar)

    @property
    def registry(self) -> Registry:
        return self.broker.schemas

    def forwarder(self, spool_id: str) -> Forwarder:
        from sidecar.backends.pulsar.forwarder import PulsarForwarder

        return PulsarForwarder(self.settings.pulsar, self.broker, spool_id)

    def read_topic(self, topic: str, span: Span, *, by_schema: bool) -> Generator[list[Stored], None, None]:
        from sidecar.backends.pulsar.consuming import read_topic

        return read_topic(self.settings.pulsar, topic, span, by_schema=by_schema)

    async def greet(self) -> str:
        try:
            await self.broker.admin.get("clusters", list[str])
        except Refused as error:
            if error.cause is not Cause.FORBIDDEN:  # which at least shows that it knows us
                raise
        await self.broker.client.greet()
        return "Pulsar and its admin API answer"

    async def require_write_access(self, topic: str) -> None:
        name = parse_topic(topic)
        try:
            schema = await self.registry.fetch(SchemaRef(subject=name.full))
        except BadSchema:  # the line about the topic's schema reports it
            return
        await self.broker.try_producer(name, schema)
