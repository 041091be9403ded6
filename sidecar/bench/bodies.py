"""Request bodies, built once before the load so that making them is not what is measured."""

from collections.abc import Mapping, Sequence
from itertools import cycle, islice
from typing import Any

import msgspec
from msgspec import Raw

from sidecar.core import SCHEMALESS
from sidecar.errors import Refused

_MAX_BODY_BYTES = 256 * 1024 * 1024

encode = msgspec.json.Encoder(decimal_format="number").encode


def pinned_fields(description: Mapping[str, Any]) -> dict[str, object]:
    """The request fields that name the topic's present schemas, or its format if it has none."""
    fields: dict[str, object] = {}
    for side in ("key", "value"):
        if (schema := description[side]) and schema["id"] is not None:
            fields[f"{side}SchemaId"] = schema["id"]
        elif schema:
            fields[f"{side}SchemaVersion"] = schema["version"]
    if not description["value"]:
        format = (description["example"] or {}).get("valueFormat", "")
        if format.upper() not in SCHEMALESS:
            raise Refused(
                f"the topic has no value schema, and the sidecar {description.get('note', 'names no format')}"
            )
        fields["valueFormat"] = format
    return fields


def in_batches(fields: Mapping[str, object], records: Sequence[Raw], batch: int) -> list[bytes]:
    """Every record is in a body, and the last body is filled from the start again."""
    if batch * sum(map(len, records)) // len(records) > _MAX_BODY_BYTES:
        raise Refused(f"{batch:,} of these records make a request of over 256 MiB; lower --batch")
    endless = cycle(records)
    return [
        encode({**fields, "records": list(islice(endless, batch))}) for _ in range(0, len(records), batch)
    ]
