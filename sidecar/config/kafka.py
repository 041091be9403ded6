"""Settings for Kafka as the broker."""

from typing import Annotated, Literal

from msgspec import Meta, field

from sidecar.config.oauth import OAuthSettings
from sidecar.config.section import Section


class KafkaSettings(Section, frozen=True):
    servers: tuple[str, ...] = ()
    delivery_timeout: Annotated[float, Meta(ge=1, le=600)] = 15  # outlasts a leader election
    create_topics: bool = False
    transactional_id_prefix: str = "sidecar"
    properties: dict[str, str] = field(default_factory=dict)
    property_files: dict[str, str] = field(default_factory=dict)  # the file that holds each one's value
    token_file: str | None = None  # for OAUTHBEARER
    oauth: OAuthSettings = OAuthSettings()
    iam: Literal["msk", "gcp"] | None = None  # sign in as the pod's identity in that cloud
    aws_region: str | None = None  # where the brokers' names do not tell it
