"""Settings that each topic may have its own of."""

from typing import Annotated, Literal

from msgspec import Meta

from sidecar.config.section import Age, Section
from sidecar.core import Side, Strategy

Framing = Literal["confluent", "header", "fingerprint", "embedded", "auto"]
FormatName = Literal["binary", "json", "string", "avro", "jsonschema", "protobuf"]

Version = Annotated[int, Meta(ge=0, le=2**31 - 1)]  # Pulsar's start at 0


class TopicSettings(Section, frozen=True):
    framing: Framing = "confluent"
    key_format: Literal["binary", "json", "string"] | None = None
    value_format: FormatName | None = None
    allow_schemaless: bool = False
    auto_register: bool = False
    absent_value: Literal["refuse", "tombstone"] = "refuse"
    unknown_fields: Literal["refuse", "ignore"] = "refuse"
    bytes_encoding: Literal["base64", "avro"] | None = None
    null_collections: Literal["refuse", "empty"] = "refuse"
    check_times: bool = True
    check_formats: bool = True
    latest_max_age: Age = 0
    key_latest_max_age: Age = 30
    key_schema_version: Version | None = None
    value_schema_version: Version | None = None
    key_subject_strategy: Strategy = "topic_name"
    value_subject_strategy: Strategy = "topic_name"
    dead_letter: str | None = None
    spool: bool = False
    key_field: str | None = None  # a JSON Pointer
    copy_headers: tuple[str, ...] = ()

    def strategy(self, side: Side) -> Strategy:
        return self.key_subject_strategy if side == "key" else self.value_subject_strategy
