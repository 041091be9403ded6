"""Settings for Kafka as the broker."""

from typing import Annotated

from msgspec import Meta, field

from sidecar.config.section import Section


class KafkaSettings(Section, frozen=True):
    servers: tuple[str, ...] = ()
    delivery_timeout: Annotated[float, Meta(ge=1, le=600)] = 15  # outlasts a leader election
    create_topics: bool = False
    transactional_id_prefix: str = "sidecar"
    properties: dict[str, str] = field(default_factory=dict)
