"""Every setting, with its type and default. `load.py` fills them in; config/sidecar.yaml explains them."""

from typing import Annotated, Literal

from msgspec import Meta, field

from sidecar.config.access import AuthSettings, TlsSettings
from sidecar.config.pulsar import PulsarSettings
from sidecar.config.section import Age, Count, Port, Seconds, Section
from sidecar.core import Side, Strategy

Framing = Literal["confluent", "fingerprint", "embedded", "auto"]
FormatName = Literal["binary", "json", "string", "avro", "jsonschema", "protobuf"]

MIB = 1024 * 1024


class TopicSettings(Section, frozen=True):
    framing: Framing = "confluent"
    key_format: Literal["binary", "json", "string"] | None = None
    value_format: FormatName | None = None
    allow_schemaless: bool = False
    auto_register: bool = False
    absent_value: Literal["refuse", "tombstone"] = "refuse"
    unknown_fields: Literal["refuse", "ignore"] = "refuse"
    bytes_encoding: Literal["base64", "avro"] | None = None
    latest_max_age: Age = 0
    key_latest_max_age: Age = 30
    key_subject_strategy: Strategy = "topic_name"
    value_subject_strategy: Strategy = "topic_name"

    def strategy(self, side: Side) -> Strategy:
        return self.key_subject_strategy if side == "key" else self.value_subject_strategy


class KafkaSettings(Section, frozen=True):
    servers: tuple[str, ...] = ()
    delivery_timeout: Annotated[float, Meta(ge=1, le=600)] = 15  # outlasts a leader election
    create_topics: bool = False
    transactional_id_prefix: str = "sidecar"
    properties: dict[str, str] = field(default_factory=dict)


class RegistrySettings(Section, frozen=True):
    url: str | None = None
    context: str | None = None
    username: str | None = None
    password: str | None = None
    token: str | None = None
    token_file: str | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    timeout: Seconds = 5


class ManagementSettings(Section, frozen=True):
    port: Port | None = None
    host: str = "0.0.0.0"  # the kubelet probes the pod's address


class Limits(Section, frozen=True):
    max_body_bytes: Count = 16 * MIB
    max_records: Count = 10_000
    max_elements: Count = 500_000
    max_schema_bytes: Count = MIB
    max_connections: Count = 2_048
    max_requests_in_flight: Count = 2_000
    max_records_in_flight: Count = 40_000
    max_bytes_in_flight: Count = 40 * MIB
    body_timeout: Seconds = 30
    idle_timeout: Seconds = 120
    max_cached_schemas: Count = 1_000


class IdempotencySettings(Section, frozen=True):
    max_age: Seconds = 3_600
    max_bytes: Count = 16 * MIB


class AuditSettings(Section, frozen=True):
    target: Literal["none", "log", "topic"] = "none"
    topic: str = "sidecar-audit"


class Settings(Section, frozen=True):
    host: str = "127.0.0.1"
    port: Port | None = None
    service_id: str = "sidecar"
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    kafka: KafkaSettings = KafkaSettings()
    pulsar: PulsarSettings = PulsarSettings()
    registry: RegistrySettings = RegistrySettings()
    schemas: str | None = None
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

    @property
    def delivery_timeout(self) -> float:
        return self.pulsar.delivery_timeout if self.pulsar.url else self.kafka.delivery_timeout
