"""What Confluent's v3 routes say of each record."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import repeat
from typing import Any

import msgspec
from msgspec import Raw, Struct

from sidecar.core import Batch, Failure, Format, Outcome, Receipt, Reply, Schema, SchemaRef
from sidecar.dialects import confluent_v2
from sidecar.dialects.results import error_code, outcome_name
from sidecar.dialects.statuses import STATUSES, combined_status
from sidecar.errors import Cause, RefusedRecord, SidecarError, sentence
from sidecar.pipeline.independent import Group

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TYPES: dict[Format | None, Format] = {Format.AVRO_JSON: Format.JSON, Format.PROTOBUF_NATIVE: Format.PROTOBUF}
_NOTHING_NAMED = SchemaRef()
_NULL_SIZE = -1  # as Kafka's Java producer gives it
_SIZES_KEPT = 512

_encoder = msgspec.json.Encoder()


class Written(Struct, omit_defaults=True, gc=False):
    error_code: int
    cluster_id: Raw
    topic_name: Raw
    partition_id: int
    offset: int
    timestamp: Raw
    key: Raw | None = None
    value: Raw | None = None
    message_id: str | None = None
    stored: bool = True


class Failed(Struct, omit_defaults=True, gc=False):
    error_code: int
    message: str
    outcome: str | None = None  # for a record that reached the broker's client


class OneRecord:
    """The dialect of one request, whose body has proved to be a single record."""

    def __init__(self, cluster_id: str, group: Group) -> None:
        self._cluster_id = cluster_id
        self._group = group

    def parse(self, params: dict[str, str], content_type: str, body: bytes) -> list[Batch]:
        if self._group.errors:
            raise self._group.errors[0]
        return [self._group.parts[0].batch]

    def reply(self, outcomes: list[Outcome]) -> Reply:
        group, receipt = self._group, outcomes[0].receipt
        if receipt and receipt.failures:
            report = _failed(receipt.failures[0])
            return Reply(_status(report, combined_status([receipt])), _lines([report]))
        group.encoded = [(group.parts[0], outcomes[0].messages)]
        reports = _reports(self._cluster_id, group, receipt or Receipt([-1], [-1], {}))
        if receipt is None:
            return Reply(200, _lines([_fields(reports[0]) | {"dryRun": True}]))
        return Reply(200, _lines(reports))


def stream_reports(cluster_id: str, group: Group, receipt: Receipt) -> bytes:
    return _lines(_reports(cluster_id, group, receipt))


def batch_reply(cluster_id: str, ids: list[str], group: Group, receipt: Receipt) -> Reply:
    successes, failures = [], []
    for id, report in zip(ids, _reports(cluster_id, group, receipt), strict=True):
        entry = {"id": id} | _fields(report)
        if isinstance(report, Written):
            del entry["error_code"]
            successes.append(entry)
        else:
            failures.append(entry)
    return Reply(207, _encoder.encode({"successes": successes, "failures": failures}))


def refuse(error: SidecarError) -> Reply:
    """For a single record or a stream, where Confluent's code for a bad record is plain 400 or 422."""
    report = _refused(error)
    return Reply(_status(report, STATUSES[error.cause]), _lines([report]))


def refuse_request(error: SidecarError) -> Reply:
    """For the other v3 routes, whose codes are those of v2."""
    reply = confluent_v2.refuse(error)
    return Reply(reply.status, reply.body)


def _reports(cluster_id: str, group: Group, receipt: Receipt) -> list[Written | Failed]:
    encoded = group.encoded
    times = group.woven([messages.timestamps for _, messages in encoded], None)
    if receipt.timestamps:
        times = [
            theirs if theirs >= 0 else ours for theirs, ours in zip(receipt.timestamps, times, strict=True)
        ]
    spelled = {time: _spell_time(time or 0) for time in set(times)}
    keys = [_described(part.batch.key_ref, sent.key_schema, sent.keys) for part, sent in encoded]
    values = [_described(part.batch.value_ref, sent.value_schema, sent.values) for part, sent in encoded]
    reports: list[Written | Failed] = list(
        map(
            Written,
            repeat(200),
            repeat(Raw(_encoder.encode(cluster_id))),
            repeat(Raw(_encoder.encode(group.topic))),
            receipt.partitions,
            receipt.offsets,
            map(spelled.__getitem__, times),
            group.woven(keys, None),
            group.woven(values, None),
            receipt.message_ids or repeat(None),
            repeat(receipt.stored),
        )
    )
    for place, failure in receipt.failures.items():
        reports[place] = _failed(failure)
    for place, error in group.errors.items():
        reports[place] = _refused(error)
    return reports


def _described(ref: SchemaRef, schema: Schema | None, payloads: list[bytes | None]) -> list[Raw | None]:
    fields = (
        (schema.format, schema.subject, schema.id, schema.version)
        if schema
        else (ref.format, None, None, None)
    )
    named = ref != _NOTHING_NAMED
    return list(
        map(
            _Descriptions.of(fields, named).__getitem__,
            [_NULL_SIZE if p is None else len(p) for p in payloads],
        )
    )


class _Descriptions(dict[int, Raw | None]):
    """What a report says of a key or a value, by its size."""

    def __init__(self, known: dict[str, object]) -> None:
        self._known = known

    @staticmethod
    @lru_cache(64)
    def of(fields: tuple[Format | None, str | None, int | None, int | None], named: bool) -> "_Descriptions":
        format, *rest = fields
        pairs = zip(
            ("type", "subject", "schema_id", "schema_version"),
            (_TYPES.get(format, format), *rest),
            strict=True,
        )
        descriptions = _Descriptions({name: value for name, value in pairs if value is not None})
        if not named:
            descriptions[_NULL_SIZE] = None
        return descriptions

    def __missing__(self, size: int) -> Raw:
        description = Raw(_encoder.encode(self._known | {"size": size}))
        if len(self) < _SIZES_KEPT:
            self[size] = description
        return description


@lru_cache(16)
def _spell_time(milliseconds: int) -> Raw:
    """As Java prints an Instant."""
    time = _EPOCH + timedelta(milliseconds=milliseconds)
    text = time.isoformat(timespec="milliseconds" if time.microsecond else "seconds")
    return Raw(f'"{text.removesuffix("+00:00")}Z"'.encode())


def _refused(error: SidecarError) -> Failed:
    if error.cause is Cause.UNAVAILABLE:
        return _failed(Failure(error.cause, error.message))
    message = error.message
    if isinstance(error, RefusedRecord):
        field, *rest = error.path or ("",)
        path = {"key": ("key", "data"), "value": ("value", "data"), "partition": ("partition_id",), "": ()}
        message = sentence((*path.get(str(field), (field,)), *rest), error.problem, error.remedy)
    status, code = confluent_v2.status_and_code(error)
    if status == 422 and code != 422:
        return Failed(422, f"Error: {code} : {message}")
    return Failed(code, message)


def _failed(failure: Failure) -> Failed:
    code = error_code(failure)
    if STATUSES[failure.cause] < 500:
        _, code = confluent_v2.status_and_code(SidecarError(failure.message, failure.cause))
    return Failed(code, failure.message, outcome_name(failure))


def _status(report: Failed, of_cause: int) -> int:
    """A client error's status is the start of its code. Ours for the rest says whether to resend."""
    return of_cause if of_cause >= 500 else int(str(report.error_code)[:3])


def _fields(report: Written | Failed) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.json.decode(_encoder.encode(report))
    return fields


def _lines(reports: list[Any]) -> bytes:
    return _encoder.encode_lines(reports).replace(b"\n", b"\r\n")
