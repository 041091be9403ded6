"""Settings for Pulsar as the broker."""

from typing import Annotated

from msgspec import Meta

from sidecar.config.oauth import OAuthSettings
from sidecar.config.section import Count, Seconds, Section


class PulsarSettings(Section, frozen=True):
    url: str | None = None
    admin_url: str | None = None
    admin_hosts: tuple[str, ...] = ()  # patterns of other hosts that a redirect may take the token to
    token: str | None = None
    token_file: str | None = None
    oauth: OAuthSettings = OAuthSettings()
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    listener_name: str | None = None
    timeout: Seconds = 5  # for an admin call, or for connecting a producer
    delivery_timeout: Seconds = 15
    max_message_bytes: Count = 5 * 1024 * 1024  # the brokers' maxMessageSize, which the client does not tell
    batch_bytes: Annotated[int, Meta(ge=0, le=4 * 1024 * 1024)] = 128 * 1024
    mix_keys: bool = False  # a Key_Shared subscription routes a whole batch by its first key
    allow_duplicates: bool = False  # write to topics that have deduplication off
    connections_per_broker: Count = 8
    max_producers: Count = 1_000
    producer_idle_timeout: Seconds = 60
