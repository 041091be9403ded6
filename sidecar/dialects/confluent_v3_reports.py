"""What Confluent's v3 routes say of each record."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import repeat
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from sidecar.core import (
    Batch,
    DeadLetter,
    Failure,
    Format,
    Outcome,
    Receipt,
    Reply,
    ReplyEach,
    Schema,
    SchemaRef,
    Stage,
)
from sidecar.dialects import confluent_v2
from sidecar.dialects.confluent_v3 import Records
from sidecar.dialects.results import error_code, outcome_name
from sidecar.dialects.statuses import STATUSES, combined_status
from sidecar.errors import OUTAGES, Cause, Option, Path, SidecarError, sentence

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TYPES: dict[Format | None, Format] = {Format.AVRO_JSON: Format.JSON, Format.PROTOBUF_NATIVE: Format.PROTOBUF}
_NOTHING_NAMED = SchemaRef()
_NULL_SIZE = -1  # as Kafka's Java producer gives it
_SIZES_KEPT = 512
_PATHS: dict[str | int, Path] = {
    "key": ("key", "data"),
    "value": ("value", "data"),
    "partition": ("partition_id",),
}
_FIELDS: dict[Option | None, str] = {
    Option.KEY_FORMAT: 'a record names it in its key\'s "type"',
    Option.VALUE_FORMAT: 'a record names it in its value\'s "type"',
    Option.VALUE_VERSION: 'a record names it in its value\'s "schema_version"',
}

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
    dead_letter: DeadLetter | None = None  # the position is on its topic


class Failed(Struct, omit_defaults=True, gc=False):
    error_code: int
    message: str
    outcome: str | None = None  # for a record that reached the broker's client


class Reports:
    """The replies for some records. Each method takes the outcomes of their batches."""

    def __init__(self, cluster_id: str, records: Records) -> None:
        self._cluster_id = cluster_id
        self._records = records

    def of_one(self, outcomes: list[Outcome]) -> Reply:
        [outcome], [report] = outcomes, self._all(outcomes)
        if isinstance(report, Failed):
            assert outcome.receipt is not None
            return Reply(_status(report, combined_status([outcome.receipt])), _lines([report]))
        return Reply(
            report.error_code,
            _lines([_fields(report) | {"dryRun": True} if outcome.stage is Stage.TRIED else report]),
        )

    def of_stream(self, outcomes: list[Outcome]) -> Reply:
        return Reply(200, _lines(self._all(outcomes)))

    def of_refused_group(self, error: SidecarError) -> Reply:
        records = self._records
        count = len(records.errors) + sum(len(batch.values) for batch in records.batches)
        return Reply(200, _lines([_refused(records.errors.get(at, error)) for at in range(count)]))

    def of_entries(self, ids: list[str], outcomes: list[Outcome]) -> Reply:
        """The ids need no escaping."""
        successes, failures = [], []
        for id, report in zip(ids, self._all(outcomes), strict=True):
            members = _encoder.encode(report)[1:]
            if isinstance(report, Failed):
                failures.append(Raw(b'{"id":"%b",%b' % (id.encode(), members)))
            else:  # with no error_code, which is its first member
                spooled = b'"spooled":true,' if report.error_code == 202 else b""
                successes.append(Raw(b'{"id":"%b",%b%b' % (id.encode(), spooled, members.partition(b",")[2])))
        return Reply(207, _encoder.encode({"successes": successes, "failures": failures}))

    def _all(self, outcomes: list[Outcome]) -> list[Written | Failed]:
        reports: list[Written | Failed] = []
        for batch, outcome in zip(self._records.batches, outcomes, strict=True):
            reports += _of_batch(self._cluster_id, batch, outcome)
        for at, error in sorted(self._records.errors.items()):
            reports.insert(at, _refused(error))
        return reports


@lru_cache(16)  # requests go together only if theirs is the same object
def reply_each_in(cluster_id: str) -> ReplyEach:
    def reply_each(batch: Batch, outcome: Outcome) -> list[Reply]:
        reports = _of_batch(cluster_id, batch, outcome)
        return [Reply(reports[0].error_code, line) for line in _lines(reports).splitlines(keepends=True)]

    return reply_each


def _of_batch(cluster_id: str, batch: Batch, outcome: Outcome) -> list[Written | Failed]:
    sent, receipt = outcome.messages, outcome.receipt
    receipt = receipt or Receipt([-1] * len(sent.values), [-1] * len(sent.values), {})
    times = batch.timestamps or []
    if receipt.timestamps:
        times = [own if theirs < 0 else theirs for theirs, own in zip(receipt.timestamps, times, strict=True)]
    spelled = {time: _spell_time(time or 0) for time in set(times)}
    reports: list[Written | Failed] = list(
        map(
            Written,
            repeat(202 if outcome.stage is Stage.ACCEPTED else 200),
            repeat(Raw(_encoder.encode(cluster_id))),
            repeat(Raw(_encoder.encode(batch.topic))),
            receipt.partitions,
            receipt.offsets,
            map(spelled.__getitem__, times),
            _described(batch.key_ref, sent.key_schema, sent.keys),
            _described(batch.value_ref, sent.value_schema, sent.values),
            receipt.message_ids or repeat(None),
            repeat(receipt.stored),
        )
    )
    for at, letter in (outcome.dead_letters or {}).items():
        reports[at] = replace(reports[at], key=None, value=None, dead_letter=letter)
    for at, failure in receipt.failures.items():
        reports[at] = _failed(failure)
    for at, error in outcome.refused.items():
        reports[at] = _refused(error)
    return reports


def end_of_stream(error: SidecarError) -> bytes:
    note = (
        ""
        if error.cause is Cause.INTERNAL
        else "the stream ends here, and no record from here on was written"
    )
    return _lines([_refused(error, note)])


def refuse(error: SidecarError) -> Reply:
    """For a single record or a stream, where Confluent's code for a bad record is plain 400 or 422."""
    report = _refused(error)
    return Reply(_status(report, STATUSES[error.cause]), _lines([report]))


def refuse_request(error: SidecarError) -> Reply:
    """For the other v3 routes, whose codes are those of v2."""
    reply = confluent_v2.refuse(error)
    return Reply(reply.status, reply.body)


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


def _refused(error: SidecarError, note: str = "") -> Failed:
    """A report is of one record, so its paths start there."""
    path = error.path
    if error.index is not None and path:
        path = (*_PATHS.get(path[0], path[:1]), *path[1:])
    message = sentence(path, error.problem, error.remedy, _FIELDS.get(error.option, ""), note)
    if error.cause in OUTAGES:
        return _failed(Failure(error.cause, message))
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
