"""light-4j's audit records: each sent record leaves one, on standard output or on a topic."""

import logging
import os
import sys
import time

import orjson

from sidecar import metrics
from sidecar.config import Settings
from sidecar.core import CORRELATION_HEADER, TRACEABILITY_HEADER, Broker, Messages, Receipt
from sidecar.errors import SidecarError
from sidecar.pipeline.capacity import Capacity, Claim
from sidecar.tasks import spawn

log = logging.getLogger(__name__)


class Audit:
    def __init__(self, settings: Settings, broker: Broker, capacity: Capacity) -> None:
        self._settings = settings.audit
        self._service_id = settings.service_id
        self._broker = broker
        self._capacity = capacity

    def record(self, messages: Messages, receipt: Receipt) -> None:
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
            sys.stdout.buffer.write(b"\n".join(lines) + b"\n")
            sys.stdout.buffer.flush()
        else:
            trail = Messages(
                self._settings.topic, keys, list(lines), size=sum(map(len, lines)), independent=True
            )
            spawn(self._send(trail, Claim(self._capacity, trail.size, len(lines))))

    async def _send(self, trail: Messages, claim: Claim) -> None:
        try:
            failures = list((await self._broker.send(trail)).failures.values())
            dropped, reason = len(failures), failures[0].message if failures else ""
        except SidecarError as error:
            dropped, reason = len(trail.values), error.message
        finally:
            claim.release()
        if dropped:
            metrics.audit_dropped[()] += dropped
            log.error("%d audit records were not written: %s", dropped, reason)


def _random_uuids(count: int) -> list[str]:
    """Version 4. Made one by one, they would cost more than all the rest of an audit record."""
    digits = os.urandom(16 * count).hex()
    ids = (digits[start : start + 32] for start in range(0, 32 * count, 32))
    return [f"{id[:8]}-{id[8:12]}-4{id[13:16]}-a{id[17:20]}-{id[20:]}" for id in ids]


def _text(content: bytes | None) -> str | None:
    return None if content is None else content.decode(errors="replace")
