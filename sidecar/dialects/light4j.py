"""light-4j's ProduceRequest, alone at /producers/<topic> or several at /producers."""

from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from sidecar.core import (
    ABSENT,
    CORRELATION_HEADER,
    NULL,
    TRACEABILITY_HEADER,
    Batch,
    Failure,
    Headers,
    Outcome,
    Receipt,
    Reply,
    SchemaRef,
    Stage,
)
from sidecar.dialects import Call
from sidecar.dialects.envelope import (
    EnvelopeReader,
    Int31,
    Name,
    Version,
    checked_header_name,
    checked_timestamps,
    read_bytes_encoding,
    read_format,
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
    worded,
)
from sidecar.dialects.statuses import STATUSES
from sidecar.errors import Cause, Option, Refused, SidecarError

MAX_BATCHES = 1000

_CODES = {
    Cause.BAD_JSON: ("ERR10015", "CONTENT_TYPE_MISMATCH"),
    Cause.BAD_REQUEST: ("ERR11004", "VALIDATOR_SCHEMA"),
    Cause.BAD_RECORD: ("ERR12206", "SERIALIZE_SCHEMA_EXCEPTION"),
    Cause.BAD_SCHEMA: ("ERR12208", "FAILED_TO_GET_SCHEMA"),
    Cause.UNKNOWN_SCHEMA: ("ERR12208", "FAILED_TO_GET_SCHEMA"),
    Cause.INVALID_TOKEN: ("ERR10000", "INVALID_AUTH_TOKEN"),
    Cause.EXPIRED_TOKEN: ("ERR10001", "AUTH_TOKEN_EXPIRED"),
    Cause.MISSING_TOKEN: ("ERR10002", "MISSING_AUTH_TOKEN"),
    Cause.INVALID_SCOPE_TOKEN: ("ERR10003", "INVALID_SCOPE_TOKEN"),
    Cause.EXPIRED_SCOPE_TOKEN: ("ERR10004", "SCOPE_TOKEN_EXPIRED"),
    Cause.MISSING_SCOPE: ("ERR10005", "AUTH_TOKEN_SCOPE_MISMATCH"),
    Cause.MISSING_SCOPE_IN_SCOPE_TOKEN: ("ERR10006", "SCOPE_TOKEN_SCOPE_MISMATCH"),
    Cause.UNKNOWN_ROUTE: ("ERR10007", "INVALID_REQUEST_PATH"),
    Cause.WRONG_METHOD: ("ERR10008", "METHOD_NOT_ALLOWED"),
    Cause.INTERNAL: ("ERR10010", "RUNTIME_EXCEPTION"),
}
_REQUEST_STATUSES = {Cause.BROKER_AUTHENTICATION: "UNAUTHORIZED", Cause.FORBIDDEN: "FORBIDDEN"}
_FIELDS = {
    Option.BYTES_ENCODING: 'a request can choose too, with "bytesEncoding"',
    Option.KEY_FORMAT: 'a request names it in "keyFormat"',
    Option.VALUE_FORMAT: 'a request names it in "valueFormat", as in "valueFormat": "json"',
    Option.VALUE_VERSION: 'a request names it in "valueSchemaVersion"',
}
_ID_HEADERS = {CORRELATION_HEADER.lower(), TRACEABILITY_HEADER.lower()}

_encode = msgspec.json.Encoder().encode


class Record(Struct, rename="camel", forbid_unknown_fields=True, gc=False):
    key: Raw = NULL
    value: Raw = ABSENT
    partition: int | None = None
    traceability_id: str | None = None
    correlation_id: str | None = None
    headers: dict[str, str] | None = None
    timestamp: int | None = None


class ProduceRequest(Struct, rename="camel", forbid_unknown_fields=True, kw_only=True, gc=False):
    records: list[Record]
    key_format: str | int | None = None
    key_schema: Raw = NULL
    key_schema_id: Int31 | None = None
    key_schema_version: Version | Literal["latest"] | None = None
    key_schema_subject: Name | None = None
    key_message: Name | None = None
    value_format: str | int | None = None
    value_schema: Raw = NULL
    value_schema_id: Int31 | None = None
    value_schema_version: Version | Literal["latest"] | None = None
    value_schema_subject: Name | None = None
    value_message: Name | None = None
    bytes_encoding: str | None = None


class TopicRequest(ProduceRequest, kw_only=True, gc=False):
    topic: Name


class TopicsRequest(Struct, forbid_unknown_fields=True, gc=False):
    batches: list[TopicRequest]


class Position(Struct, gc=False):
    partition: int
    offset: int


def refusal(fields: Mapping[Option, str], error: SidecarError) -> Reply:
    """`fields` says how a request to the route makes each choice."""
    status = STATUSES[error.cause]
    body = _error_body(status, error.cause, worded(error, fields)) | every_error(error, fields)
    return Reply(status, _encode(body))


refuse = partial(refusal, _FIELDS)


def reply(outcomes: list[Outcome]) -> Reply:
    """For a request to one topic."""
    status = status_of(outcomes)
    return Reply(status, _encode(_answer(outcomes[0], status)))


def reply_each(batch: Batch, outcome: Outcome) -> list[Reply]:
    status = status_of([outcome])
    return one_each(_answer(outcome, status), status)


class OneTopic:
    reply = staticmethod(reply)
    reply_each = staticmethod(reply_each)
    refuse = staticmethod(refuse)

    def __init__(self, max_records: int) -> None:
        self._reader = EnvelopeReader(ProduceRequest, max_records)

    def parse(self, call: Call) -> list[Batch]:
        request = self._reader.read(call.body, call.require_memory)
        self._reader.check_count(len(request.records))
        return [_batch(call.params["topic"], request, len(call.body))]


class SeveralTopics:
    reply_each = None
    refuse = staticmethod(refuse)

    def __init__(self, max_records: int) -> None:
        self._reader = EnvelopeReader(TopicsRequest, max_records)

    def parse(self, call: Call) -> list[Batch]:
        requests = self._reader.read(call.body, call.require_memory).batches
        if not requests:
            raise Refused("there are none", remedy="send at least one", path=("batches",))
        if len(requests) > MAX_BATCHES:
            raise Refused(
                f"there are over {MAX_BATCHES}",
                Cause.TOO_LARGE,
                remedy="send fewer in each request",
                path=("batches",),
            )
        batches: list[Batch] = []
        for request in requests:
            try:
                self._reader.check_count(len(request.records))
                batches.append(_batch(request.topic, request, len(call.body)))
            except Refused as error:
                record = () if error.index is None else ("records", error.index)
                raise error.but(index=None, path=("batches", len(batches), *record, *error.path)) from None
        self._reader.check_count(sum(len(batch.values) for batch in batches))
        return batches

    def reply(self, outcomes: list[Outcome]) -> Reply:
        status = status_of(outcomes)
        body: dict[str, Any] = {"batches": [_answer(outcome, status_of([outcome])) for outcome in outcomes]}
        if status >= 400:
            failures = {
                at: summary(o.receipt) for at, o in enumerate(outcomes) if o.receipt and o.receipt.failures
            }
            at = min(failures, key=lambda at: failures[at].cause is Cause.UNAVAILABLE)
            body |= _error_body(status, failures[at].cause, f"batches[{at}]: {failures[at].message}")
        return Reply(status, _encode(body))


def _batch(topic: str, request: ProduceRequest, size: int) -> Batch:
    records = request.records
    keys: list[Raw] = []
    values: list[Raw] = []
    key_ref = _ref(
        "keyFormat",
        request.key_format,
        request.key_schema_subject,
        request.key_schema_id,
        request.key_schema_version,
        request.key_message,
    )
    value_ref = _ref(
        "valueFormat",
        request.value_format,
        request.value_schema_subject,
        request.value_schema_id,
        request.value_schema_version,
        request.value_message,
    )
    if request.key_schema is not NULL:
        key_ref = replace(key_ref, text=read_schema_text(request.key_schema))
    if request.value_schema is not NULL:
        value_ref = replace(value_ref, text=read_schema_text(request.value_schema))
    batch = Batch(topic, key_ref, value_ref, keys, values, size, needs_ids=True)
    headers: list[Headers] | None = None
    placed = stamped = False
    for record in records:
        if record.correlation_id is not None or record.traceability_id is not None or record.headers:
            batch.headers = headers = headers or [[]] * len(records)
            headers[len(keys)] = _headers(record, len(keys))
        if record.partition is not None:
            placed = True
        if record.timestamp is not None:
            stamped = True
        keys.append(record.key)
        values.append(record.value)
    if placed:
        batch.partitions = [record.partition for record in records]
    if stamped:
        batch.timestamps = checked_timestamps([record.timestamp for record in records])
    if request.bytes_encoding is not None:
        batch.bytes_encoding = read_bytes_encoding(request.bytes_encoding)
    return batch


@lru_cache(256)  # an equal reference that is the same object is also quicker to look up
def _ref(
    field: str,
    format: str | int | None,
    subject: str | None,
    id: int | None,
    version: int | str | None,
    message: str | None,
) -> SchemaRef:
    number = version if isinstance(version, int) and version >= 0 else None
    return SchemaRef(read_format(format, field), subject, id, number, message=message)


def _headers(record: Record, index: int) -> Headers:
    headers: Headers = []
    traceability_id, correlation_id = record.traceability_id, record.correlation_id
    for name, value in (record.headers or {}).items():
        lowered = name.lower()
        if lowered not in _ID_HEADERS:
            headers.append((checked_header_name(name, index), value.encode()))
        elif lowered == CORRELATION_HEADER.lower():
            correlation_id = value if correlation_id is None else correlation_id
        elif traceability_id is None:
            traceability_id = value
    if correlation_id is not None:
        headers.insert(0, (CORRELATION_HEADER, correlation_id.encode()))
    if traceability_id is not None:
        headers.insert(0, (TRACEABILITY_HEADER, traceability_id.encode()))
    return headers


def _answer(outcome: Outcome, status: int) -> dict[str, Any]:
    messages, receipt = outcome.messages, outcome.receipt
    answer: dict[str, Any] = {"offsets": _positions(receipt) if receipt else []}
    if (schema := messages.key_schema) and schema.id is not None:
        answer["key_schema_id"] = schema.id
    if (schema := messages.value_schema) and schema.id is not None:
        answer["value_schema_id"] = schema.id
    elif schema and schema.version is not None:
        answer["value_schema_version"] = schema.version
    answer["requestStatus"] = "OK"
    if outcome.dead_letters:
        answer["deadLetters"] = dead_letters(outcome)
    if receipt is None:
        answer |= {
            "dryRun" if outcome.stage is Stage.TRIED else "spooled": True,
            "records": len(messages.values),
        }
    elif receipt.failures:
        worst = summary(receipt)
        answer["requestStatus"] = _REQUEST_STATUSES.get(worst.cause, "ERROR")
        answer |= _error_body(status, worst.cause, worst.message)
    if receipt and not receipt.stored:
        answer["stored"] = False
    return answer


def _positions(receipt: Receipt) -> list[object]:
    positions: list[object]
    if receipt.message_ids is None:
        positions = list(map(Position, receipt.partitions, receipt.offsets))
    else:
        positions = [
            {"partition": partition, "messageId": id}
            for partition, id in zip(receipt.partitions, receipt.message_ids, strict=True)
        ]
    for index, failure in receipt.failures.items():
        positions[index] = _failed(failure)
    return positions


def _failed(failure: Failure) -> dict[str, object]:
    return {"errorCode": error_code(failure), "error": failure.message, "outcome": outcome_name(failure)}


def _error_body(status: int, cause: Cause, description: str) -> dict[str, Any]:
    code, message = _CODES.get(cause) or (f"ERR90{STATUSES[cause]}", cause.name)
    return {
        "statusCode": status,
        "code": code,
        "message": message,
        "description": description,
        "severity": "ERROR",
    }
