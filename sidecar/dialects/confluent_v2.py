"""Confluent REST Proxy's v2 produce requests, with what the Strimzi bridge adds to them."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from sidecar.core import (
    ABSENT,
    NULL,
    SCHEMALESS,
    Batch,
    Format,
    Outcome,
    Receipt,
    Reply,
    SchemaRef,
    Side,
    Stage,
)
from sidecar.dialects import Call
from sidecar.dialects.envelope import (
    EnvelopeReader,
    Int31,
    Unprocessable,
    base64_header,
    checked_timestamps,
    read_schema_text,
)
from sidecar.dialects.results import (
    dead_letters,
    error_code,
    every_error,
    one_each,
    outcome_name,
    status_of,
    summary,
)
from sidecar.dialects.statuses import STATUSES
from sidecar.errors import Cause, Refused, SidecarError, quote

REPLY_TYPE = "application/vnd.kafka.v2+json"

_FORMATS = {
    "application/vnd.kafka.json.v2+json": Format.JSON,
    "application/vnd.kafka.binary.v2+json": Format.BINARY,
    "application/vnd.kafka.text.v2+json": Format.STRING,
    "application/vnd.kafka.avro.v2+json": Format.AVRO,
    "application/vnd.kafka.jsonschema.v2+json": Format.JSONSCHEMA,
    "application/vnd.kafka.protobuf.v2+json": Format.PROTOBUF,
}
_BARE_REFS = {format: SchemaRef(format) for format in _FORMATS.values()}
# The first three digits of each are its status.
_CODES = {
    Cause.BAD_SCHEMA: 42205,
    Cause.UNKNOWN_SCHEMA: 42207,
    Cause.UNKNOWN_TOPIC: 40403,
    Cause.UNKNOWN_PARTITION: 40402,
    Cause.FORBIDDEN: 40301,
}
_NO_SCHEMA_CODES = {"key": 42201, "value": 42202}
_QUEUED = Reply(204, b"")

_encode = msgspec.json.Encoder().encode


class Header(Struct, forbid_unknown_fields=True, gc=False):
    key: str
    value: str | None


class Record(Struct, forbid_unknown_fields=True, gc=False):
    key: Raw = NULL
    value: Raw = ABSENT
    partition: int | None = None
    headers: list[Header] | None = None
    timestamp: int | None = None


class ProduceRequest(Struct, forbid_unknown_fields=True, gc=False):
    records: list[Record] | None = None
    key_schema: Raw = NULL
    key_schema_id: Int31 | None = None
    value_schema: Raw = NULL
    value_schema_id: Int31 | None = None


class Position(Struct, gc=False):
    partition: int
    offset: int
    error_code: None = None
    error: None = None


def refuse(error: SidecarError) -> Reply:
    status, code = status_and_code(error)
    # Confluent turns a wrong content type away before it has chosen its own.
    reply_type = "application/json" if error.cause is Cause.WRONG_MEDIA_TYPE else REPLY_TYPE
    return Reply(
        status, _encode({"error_code": code, "message": error.message} | every_error(error, {})), reply_type
    )


class Produce:
    refuse = staticmethod(refuse)

    def __init__(self, max_records: int) -> None:
        self._reader = EnvelopeReader(ProduceRequest, max_records)

    def parse(self, call: Call) -> list[Batch]:
        params, body, content_type = call.params, call.body, call.headers.get("Content-Type", "")
        format = _FORMATS.get(content_type) or _read_content_type(content_type)
        request = self._reader.read(body, call.require_memory)
        records = request.records or []
        self._reader.check_count(len(records))
        keys: list[Raw] = []
        values: list[Raw] = []
        plain = True
        for record in records:
            if record.partition is not None or record.timestamp is not None or record.headers:
                plain = False
            keys.append(record.key)
            values.append(record.value)
        key_ref = _ref("key", format, request.key_schema_id, request.key_schema, keys)
        value_ref = _ref("value", format, request.value_schema_id, request.value_schema, values)
        batch = Batch(params["topic"], key_ref, value_ref, keys, values, len(body))
        batch.default_bytes_encoding = "assumed_avro"
        if not plain:
            _add_options(batch, records)
        if "partition" in params:
            partition = read_partition(params["partition"])
            batch.partitions = [partition if r.partition is None else r.partition for r in records]
        return [batch]

    def reply(self, outcomes: list[Outcome]) -> Reply:
        if outcomes[0].stage is Stage.QUEUED:  # Strimzi's async=true
            return _QUEUED
        status = status_of(outcomes)
        return Reply(status, _encode(_answer(outcomes[0], status)), REPLY_TYPE)

    @staticmethod
    def reply_each(batch: Batch, outcome: Outcome) -> list[Reply]:
        status = status_of([outcome])
        return one_each(_answer(outcome, status), status, REPLY_TYPE)


def _answer(outcome: Outcome, status: int) -> dict[str, Any]:
    messages, receipt = outcome.messages, outcome.receipt
    key_schema, value_schema = messages.key_schema, messages.value_schema
    answer: dict[str, Any] = {
        "offsets": _positions(receipt) if receipt else [],
        "key_schema_id": key_schema.id if key_schema else None,
        "value_schema_id": value_schema.id if value_schema else None,
    }
    if outcome.dead_letters:
        answer["dead_letters"] = dead_letters(outcome)
    if receipt is None:
        return answer | {"dryRun" if status == 200 else "spooled": True, "records": len(messages.values)}
    if not receipt.stored:
        answer["stored"] = False
    if status != 200:
        worst = summary(receipt)
        code = _CODES.get(worst.cause, 0)
        answer |= {"error_code": code if code // 100 == status else status, "message": worst.message}
    return answer


def status_and_code(error: SidecarError) -> tuple[int, int]:
    if isinstance(error, Unprocessable):
        return 422, error.code
    if code := _CODES.get(error.cause):
        return code // 100, code
    return STATUSES[error.cause], STATUSES[error.cause]


def read_partition(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 10):
        raise Refused(
            f"there is no partition {quote(text)}",
            Cause.UNKNOWN_PARTITION,
            remedy="partitions are numbered from 0",
        )
    return int(text)


def _read_content_type(content_type: str) -> Format:
    if format := _FORMATS.get(content_type.partition(";")[0].strip().lower()):
        return format
    raise Refused(
        f"Content-Type gives the records' format: expected one of {', '.join(_FORMATS)}, "
        f"got {quote(content_type)}",
        Cause.WRONG_MEDIA_TYPE,
    )


def _ref(side: Side, format: Format, id: int | None, raw_text: Raw, items: list[Raw]) -> SchemaRef:
    if format in SCHEMALESS:  # the content type decides, whatever schema the body names
        if format is Format.STRING:
            _require_strings(side, items)
        return _BARE_REFS[format]
    text = None if raw_text is NULL else read_schema_text(raw_text)
    if id is not None or text is not None:
        return SchemaRef(format, None, id, None, text)
    nulls = items.count(NULL)
    if nulls < len(items) and nulls + items.count(ABSENT) < len(items):
        raise Unprocessable(
            f"the request has {side}s but no schema for them",
            _NO_SCHEMA_CODES[side],
            remedy=f"add {side}_schema_id or {side}_schema",
        )
    return _BARE_REFS[format]


def _require_strings(side: Side, items: list[Raw]) -> None:
    """The codec would refuse these too, but Strimzi's status for them is 422."""
    for index, item in enumerate(items):
        if bytes(item)[:1] not in b'"n':
            raise Unprocessable(
                "the text format takes only strings",
                remedy="put it in quotes, or send it as application/vnd.kafka.json.v2+json",
                path=("records", index, side),
            )


def _add_options(batch: Batch, records: list[Record]) -> None:
    if any(record.partition is not None for record in records):
        batch.partitions = [record.partition for record in records]
    if any(record.timestamp is not None for record in records):
        batch.timestamps = checked_timestamps([record.timestamp for record in records])
    if any(record.headers for record in records):
        batch.headers = [
            [base64_header(header.key, header.value, index) for header in record.headers or ()]
            for index, record in enumerate(records)
        ]


def _positions(receipt: Receipt) -> list[object]:
    positions: list[object] = list(map(Position, receipt.partitions, receipt.offsets))
    for index, id in enumerate(receipt.message_ids or ()):
        positions[index] = msgspec.to_builtins(positions[index]) | {"message_id": id}
    for index, failure in receipt.failures.items():
        positions[index] = {
            "partition": None,
            "offset": None,
            "error_code": error_code(failure),
            "error": failure.message,  # Confluent's name for it
            "message": failure.message,  # Strimzi's
            "outcome": outcome_name(failure),
        }
    return positions
