"""light-4j's audit records: each sent record leaves one, on standard output or on a topic."""

import logging
import os
import time
from binascii import hexlify
from itertools import repeat

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from sidecar import metrics
from sidecar.config import Settings
from sidecar.core import (
    CORRELATION_HEADER,
    TRACEABILITY_HEADER,
    Broker,
    Caller,
    HeaderColumns,
    Messages,
    Receipt,
)
from sidecar.errors import Refused, SidecarError
from sidecar.output import STANDARD_OUTPUT, Output
from sidecar.pipeline.capacity import COPIES, Capacity, Reservation
from sidecar.tasks import spawn

log = logging.getLogger(__name__)

_encode = msgspec.json.Encoder().encode


class _Entry(Struct, rename="camel", gc=False):
    id: str
    service_id: str
    audit_type: str
    caller: str | None
    topic: str
    partition: int
    offset: int
    correlation_id: str | None
    traceability_id: str | None
    key: str | None
    audit_status: str
    stacktrace: str | None
    timestamp: int


class Audit:
    def __init__(self, settings: Settings, broker: Broker, capacity: Capacity) -> None:
        self._settings = settings.audit
        self._service_id = settings.service_id
        self._broker = broker
        self._capacity = capacity
        if self._settings.target == "log":
            self._output = output = Output(STANDARD_OUTPUT, metrics.audit_dropped)
            capacity.caches.append(lambda: 2 * output.waiting_bytes)

    def record(self, messages: Messages, receipt: Receipt, caller: Caller) -> None:
        correlation_ids = _header(messages, CORRELATION_HEADER)
        entries = list(
            map(
                _Entry,
                _random_uuids(len(messages.keys)),
                *map(repeat, (self._service_id, "PRODUCER", caller.identity or None, messages.topic)),
                receipt.partitions,
                receipt.offsets,
                _texts(correlation_ids),
                _texts(_header(messages, TRACEABILITY_HEADER)),
                _texts(messages.keys),
                *map(repeat, ("SUCCESS", None, time.time_ns() // 1_000_000)),
            )
        )
        for at, failure in receipt.failures.items():
            entries[at] = replace(
                entries[at], partition=0, offset=0, audit_status="FAILURE", stacktrace=failure.message
            )
        lines = list(map(_encode, entries))
        if self._settings.target == "log":
            self._output.write(b"\n".join(lines) + b"\n")
            return
        size = sum(map(len, lines))
        reservation = Reservation(self._capacity)
        reservation.assign("", Audit)
        try:  # or an audit topic that has stalled would take the memory of every other
            reservation.require(COPIES * size)
        except Refused:
            _dropped(len(lines), "the audit topic has used its share of limits.max_memory_bytes")
            return
        reservation.take(size, len(lines), len(lines) * self._broker.record_overhead_bytes)
        trail = Messages(self._settings.topic, correlation_ids, list(lines), size=size, independent=True)
        spawn(self._send(trail, reservation))

    async def _send(self, trail: Messages, reservation: Reservation) -> None:
        try:
            if failures := list((await self._broker.send(trail)).failures.values()):
                _dropped(len(failures), failures[0].message)
        except SidecarError as error:
            _dropped(len(trail.values), error.message)
        finally:
            reservation.release()


def _dropped(count: int, reason: str) -> None:
    metrics.audit_dropped[()] += count
    log.error("%d audit records were not written: %s", count, reason)


def _random_uuids(count: int) -> list[str]:
    """Version 4. Made one by one, they would cost more than all the rest of an audit record."""
    text = bytearray(hexlify(os.urandom(20 * count)))
    for at, character in (8, b"-"), (13, b"-"), (14, b"4"), (18, b"-"), (19, b"a"), (23, b"-"):
        text[at::40] = character * count
    text[36::40] = text[37::40] = text[38::40] = text[39::40] = b" " * count
    return text.decode().split()


def _header(messages: Messages, name: str) -> list[bytes | None]:
    """Each record's."""
    headers, missing = messages.headers, [None] * len(messages.keys)
    if isinstance(headers, HeaderColumns):
        return list(headers.columns.get(name, missing))
    return [dict(own).get(name) for own in headers] if headers else list(missing)


def _texts(contents: list[bytes | None]) -> list[str | None]:
    return [None if each is None else each.decode("utf-8", "replace") for each in contents]
