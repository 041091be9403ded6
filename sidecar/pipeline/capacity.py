"""The bound on work that has been accepted and not yet answered."""

import asyncio

from sidecar import metrics
from sidecar.config import Limits
from sidecar.errors import Cause, Refused, Unavailable


class Capacity:
    def __init__(self, limits: Limits) -> None:
        self.requests = 0
        self.records = 0
        self.bytes = 0
        self.draining = False
        self.limits = limits
        metrics.gauge("requests_in_flight", "Requests accepted and not yet answered.", lambda: self.requests)
        metrics.gauge("records_in_flight", "Records waiting for the broker.", lambda: self.records)
        metrics.gauge(
            "bytes_in_flight", "Bytes of request bodies and encoded records held.", lambda: self.bytes
        )

    def admit(self) -> "Claim":
        if self.draining:
            raise Unavailable("the sidecar is shutting down; this attempt wrote nothing")
        if self.requests >= self.limits.max_requests_in_flight:
            raise _busy("requests")
        if self.records >= self.limits.max_records_in_flight:
            raise _busy("records")
        return Claim(self)

    async def drain(self, timeout: float) -> None:
        """Refuses new requests, and waits for those that were accepted."""
        self.draining = True
        for _ in range(int(timeout / 0.02)):
            if not self.requests:
                return
            await asyncio.sleep(0.02)


class Claim:
    """One request's share of the capacity. Whoever holds it last must release it."""

    __slots__ = ("_bytes", "_capacity", "_holders", "_records")

    def __init__(self, capacity: Capacity, size: int = 0, records: int = 0) -> None:
        """Always granted; a new request asks `Capacity.admit`."""
        capacity.requests += 1
        capacity.bytes += size
        capacity.records += records
        self._capacity = capacity
        self._bytes = size
        self._records = records
        self._holders = 1

    def grow(self, size: int, records: int = 0) -> None:
        """A request that has the sidecar to itself always fits, since retrying could not help it."""
        capacity = self._capacity
        limits = capacity.limits
        if capacity.bytes + size > limits.max_bytes_in_flight and capacity.bytes > self._bytes:
            raise _busy("bytes")
        if capacity.records + records > limits.max_records_in_flight and capacity.records > self._records:
            raise _busy("records")
        capacity.bytes += size
        capacity.records += records
        self._bytes += size
        self._records += records

    def shrink(self, size: int) -> None:
        self._capacity.bytes -= size
        self._bytes -= size

    def share(self) -> None:
        self._holders += 1

    def release(self) -> None:
        self._holders -= 1
        if not self._holders:
            capacity = self._capacity
            capacity.requests -= 1
            capacity.records -= self._records
            capacity.bytes -= self._bytes


def _busy(what: str) -> Refused:
    return Refused(
        f"too many {what} are waiting for the broker (limits.max_{what}_in_flight); "
        "this attempt wrote nothing, so send the request again shortly",
        Cause.BUSY,
    )
