"""A record as one line of JSON, as `sidecar tail` and `sidecar dev` print it."""

import math
from decimal import Decimal

import msgspec

from sidecar.core import Headers, Schema, Side
from sidecar.decoder import Decoded, Decoder
from sidecar.errors import Unavailable
from sidecar.framing import ID_HEADERS, SCHEMA_HEADERS
from sidecar.stored import Stored

_MAX_PLAIN_SCALE = 100  # past this many places, a decimal keeps its exponent

# Those that a line shows as a schema, by framing.
_HEADERS: dict[str | None, dict[str, str]] = {"embedded": SCHEMA_HEADERS, "header": ID_HEADERS}

_dump = msgspec.json.Encoder(decimal_format="number").encode


class Lines:
    def __init__(self, decoder: Decoder) -> None:
        self.unreadable = 0  # records so far
        self._decoder = decoder

    def of(self, record: Stored) -> bytes:
        line: dict[str, object] = {"topic": record.topic, "partition": record.partition}
        line |= {"offset": record.offset} if record.message_id is None else {"messageId": record.message_id}
        line["timestamp"] = record.timestamp
        key = self._add(line, "key", record.key, record, None)
        value = self._add(line, "value", record.value, record, record.value_schema)
        sides = {"key": key, "value": value}
        hidden = [_HEADERS.get(it.framing, {}).get(side) for side, it in sides.items() if not it.error]
        line["headers"] = _shown_headers([header for header in record.headers if header[0] not in hidden])
        line |= {f"{side}Schema": shown for side, it in sides.items() if (shown := _shown_schema(it))}
        self.unreadable += bool(key.error or value.error)
        return _dump(line) + b"\n"

    def _add(
        self, line: dict[str, object], side: Side, data: bytes | None, record: Stored, schema: Schema | None
    ) -> Decoded:
        try:
            decoded = self._decoder.decode(side, data, record.headers, schema, record.topic)
        except Unavailable as error:
            framing = "header" if ID_HEADERS[side] in dict(record.headers) else "confluent"
            decoded = Decoded(data, error.message, framing)
        if decoded.error is None:
            try:
                line[side] = msgspec.Raw(_dump(_exact(decoded.data)))
                return decoded
            except RecursionError:
                decoded.error = "nested too deeply to print"
        line[f"{side}Error"], line[f"{side}Base64"] = decoded.error, data
        return decoded


def _exact(value: object) -> object:
    """JSON has no NaN or infinity, which would be dumped as null; they are spelled as requests spell them."""
    if isinstance(value, dict):
        return dict(zip(value, map(_exact, value.values()), strict=True))
    if isinstance(value, list):
        return list(map(_exact, value))
    if isinstance(value, float) and not math.isfinite(value):
        return str(Decimal(value))
    if isinstance(value, Decimal) and -_MAX_PLAIN_SCALE <= int(value.as_tuple().exponent) < 0:
        return msgspec.Raw(f"{value:f}")
    return value


def _shown_headers(headers: Headers) -> dict[str, object]:
    by_name: dict[str, list[object]] = {}
    for name, content in headers:
        try:
            shown: object = None if content is None else content.decode()
        except UnicodeDecodeError:
            shown = {"base64": content}
        by_name.setdefault(name, []).append(shown)
    return {name: values[0] if len(values) == 1 else values for name, values in by_name.items()}


def _shown_schema(decoded: Decoded) -> dict[str, object]:
    shown: dict[str, object] = {"framing": decoded.framing, "format": decoded.format}
    # Only what the record itself names: its schema may be under many subjects, with a version in each.
    if decoded.schema and decoded.framing == "confluent":
        shown["id"] = decoded.schema.id
    elif decoded.schema and decoded.framing == "header":
        shown |= {"guid": decoded.schema.guid} if decoded.schema.id is None else {"id": decoded.schema.id}
    elif decoded.schema and decoded.framing is None:
        shown["version"] = decoded.schema.version
    shown |= {"fingerprint": decoded.fingerprint, "message": decoded.message}
    return {name: fact for name, fact in shown.items() if fact is not None}
