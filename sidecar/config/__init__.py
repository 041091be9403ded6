"""Every setting, with its type and default. `load.py` fills them in; config/sidecar.yaml explains them."""

from typing import Annotated, Literal

from msgspec import Meta, field

from sidecar.config.access import AuthSettings, TlsSettings
from sidecar.config.kafka import KafkaSettings as KafkaSettings
from sidecar.config.pulsar import PulsarSettings
from sidecar.config.registry import RegistrySettings as RegistrySettings
from sidecar.config.section import MIB, Count, Port, Seconds, Section
from sidecar.config.state import IdempotencySettings as IdempotencySettings
from sidecar.config.state import SpoolSettings
from sidecar.config.topics import TopicSettings as TopicSettings


class ManagementSettings(Section, frozen=True):
    port: Port | None = None
    host: str = "0.0.0.0"  # the kubelet probes the pod's address


class Limits(Section, frozen=True):
    max_memory_bytes: Annotated[int, Meta(ge=100 * MIB)] = 200 * MIB
    max_body_bytes: Count = 16 * MIB
    max_records: Count = 10_000
    max_elements: Count = 500_000
    max_schema_bytes: Count = MIB
    max_connections: Count = 2_048
    max_requests_in_flight: Count | None = None
    max_records_in_flight: Count | None = None
    max_bytes_in_flight: Count | None = None
    body_timeout: Seconds = 30
    idle_timeout: Seconds = 120
    max_cached_schemas: Count = 1_000

    @property
    def max_encoded_bytes(self) -> int:
        """Defaults and embedded schemas make records larger than their JSON."""
        return 2 * self.max_body_bytes

    @property
    def schema_memory_bytes(self) -> int:
        """The part of max_memory_bytes that cached and compiled schemas may take."""
        return self.max_memory_bytes // 5


class AuditSettings(Section, frozen=True):
    target: Literal["none", "log", "topic"] = "none"
    topic: str = "sidecar-audit"


class Settings(Section, frozen=True):
    host: str = "127.0.0.1"
    port: Port | None = None
    socket: str | None = None  # a Unix socket's path, in place of the host and port
    service_id: str = "sidecar"
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    kafka: KafkaSettings = KafkaSettings()
    pulsar: PulsarSettings = PulsarSettings()
    registry: RegistrySettings = RegistrySettings()
    schemas: str | None = None
    state: str | None = None
    spool: SpoolSettings = SpoolSettings()
    topic_defaults: TopicSettings = TopicSettings()
    topics: dict[str, TopicSettings] = field(default_factory=dict)
    tls: TlsSettings = TlsSettings()
    auth: AuthSettings = AuthSettings()
    management: ManagementSettings = ManagementSettings()
    limits: Limits = Limits()
    idempotency: IdempotencySettings = IdempotencySettings()
    audit: AuditSettings = AuditSettings()

    def topic(self, name: str) -> TopicSettings:
        return self.topics.get(name, self.topic_defaults)

    @property
    def listen_port(self) -> int:
        if self.port is not None:
            return self.port
        return 9443 if self.tls.cert_file else 8082
