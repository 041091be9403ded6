"""Settings that each topic may have its own of."""

from typing import Literal

from sidecar.config.section import Age, Section
from sidecar.core import Side, Strategy

Framing = Literal["confluent", "fingerprint", "embedded", "auto"]
FormatName = Literal["binary", "json", "string", "avro", "jsonschema", "protobuf"]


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
    key_subject_strategy: Strategy = "topic_name"
    value_subject_strategy: Strategy = "topic_name"

    def strategy(self, side: Side) -> Strategy:
        return self.key_subject_strategy if side == "key" else self.value_subject_strategy
