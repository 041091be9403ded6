"""Settings for Pulsar as the broker."""

from sidecar.config.section import Seconds, Section


class PulsarSettings(Section, frozen=True):
    url: str | None = None
    admin_url: str | None = None
    delivery_timeout: Seconds = 15
