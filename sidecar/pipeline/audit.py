"""light-4j's audit records: each sent record leaves one, on standard output or on a topic."""

import logging
import os
import time

import orjson

from sidecar import metrics
from sidecar.config import Settings
from sidecar.core import CORRELATION_HEADER, TRACEABILITY_HEADER, Broker, Caller, Messages, Receipt
from sidecar.errors import Refused, SidecarError
from sidecar.output import STANDARD_OUTPUT, Output
from sidecar.pipeline.capacity import COPIES, Capacity, Reservation
from sidecar.tasks import spawn

log = logging.getLogger(__name__)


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
        now = time.time_ns() // 1_000_000
        keys: list[bytes | None] = []
        lines: list[bytes] = []
        for index, (key, id) in enumerate(zip(messages.keys, _random_uuids(len(messages.keys)), strict=True)):
            headers = dict(messages.headers[index]) if messages.headers else {}
            failure = receipt.failures.get(index)
            entry = {
                "id": id,
                "serviceId": self._service_id,
                "auditType": "PRODUCER",
                "caller": caller.identity or None,
                "topic": messages.topic,
                "partition": 0 if failure else receipt.partitions[index],
                "offset": 0 if failure else receipt.offsets[index],
                "correlationId": _text(headers.get(CORRELATION_HEADER)),
                "traceabilityId": _text(headers.get(TRACEABILITY_HEADER)),
                "key": _text(key),
                "auditStatus": "FAILURE" if failure else "SUCCESS",
                "stacktrace": failure and failure.message,
                "timestamp": now,
            }
            keys.append(headers.get(CORRELATION_HEADER))
            lines.append(orjson.dumps(entry))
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
        trail = Messages(self._settings.topic, keys, list(lines), size=size, independent=True)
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
    digits = os.urandom(16 * count).hex()
    ids = (digits[start : start + 32] for start in range(0, 32 * count, 32))
    return [f"{id[:8]}-{id[8:12]}-4{id[13:16]}-a{id[17:20]}-{id[20:]}" for id in ids]


def _text(content: bytes | None) -> str | None:
    return None if content is None else content.decode(errors="replace")
