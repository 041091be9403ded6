"""The memory budget, and each topic's and caller's fair share of it."""

import asyncio
from collections.abc import Callable, Hashable
from time import monotonic

from sidecar import metrics, process
from sidecar.config import Limits
from sidecar.config.section import MIB
from sidecar.errors import Cause, Refused, Unavailable

# The interpreter with every library loaded, and room for the one step that runs at a time.
PROCESS_BYTES = 84 * MIB
# A byte of payload is in up to three places at once, of the body, the record and the client's buffers.
COPIES = 3

# Nothing can be taken back from a topic that has stalled, so it may hold only a multiple of what is free.
_OWN_SHARE = 3  # one caller on one topic: three quarters of the budget
_JOINT_SHARE = 7  # one caller on all its topics, or all callers on one topic
_SPARED = 16  # no request may take the last sixteenth
_SMALL_BYTES = 32 * 1024  # what a topic with one small request holds
_HEADROOM = 24 * MIB  # for steps that have been granted room and not yet used it
_TRIM_EVERY = 0.1  # seconds

_AGAIN = "this attempt wrote nothing, so send the request again shortly"


class Capacity:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.budget = limits.max_memory_bytes - PROCESS_BYTES
        self.caches: list[Callable[[], int]] = []  # each says how many bytes it holds
        self.requests = self.records = self.bytes = self.memory = 0
        self.held: dict[Hashable, int] = {}  # memory, by holder
        self.draining = False
        self._trimmed_at = 0.0
        metrics.gauge("requests_in_flight", "Requests accepted and not yet answered.", lambda: self.requests)
        metrics.gauge("records_in_flight", "Records waiting for the broker.", lambda: self.records)
        metrics.gauge("bytes_in_flight", "Bytes of bodies and encoded records held.", lambda: self.bytes)
        metrics.gauge(
            "memory_charged_bytes",
            "What is counted against limits.max_memory_bytes.",
            lambda: limits.max_memory_bytes - self.usable() + self.memory,
        )

    def usable(self) -> int:
        usable = self.budget
        for held_bytes in self.caches:
            usable -= held_bytes()
        return usable

    def free(self) -> int:
        return self.usable() - self.memory

    def really_has(self, memory: int) -> bool:
        """By what the process holds, as charges are estimates and allocators keep what is freed."""
        most = self.limits.max_memory_bytes - _HEADROOM - memory
        if process.resident_bytes() <= most:
            return True
        if monotonic() - self._trimmed_at < _TRIM_EVERY:
            return False
        process.return_free_memory()
        self._trimmed_at = monotonic()
        return process.resident_bytes() <= most

    def admit(self) -> "Reservation":
        if self.draining:
            raise Unavailable("the sidecar is shutting down", remedy=_AGAIN)
        if (most := self.limits.max_requests_in_flight) and self.requests >= most:
            raise _too_many("requests")
        return Reservation(self, 1)

    async def drain(self, timeout: float) -> None:
        """Refuses new requests, and waits for those that were accepted."""
        self.draining = True
        for _ in range(int(timeout / 0.02)):
            if not self.requests and not self.records:
                return
            await asyncio.sleep(0.02)


class Reservation:
    """What one request or connection holds. Whoever has it last must release it."""

    __slots__ = ("_capacity", "_holders", "_memory", "_records", "_requests", "_users", "payload")

    def __init__(self, capacity: Capacity, requests: int = 0) -> None:
        capacity.requests += requests
        self._capacity = capacity
        self._requests = requests
        self.payload = self._records = self._memory = 0
        self._holders: tuple[Hashable, ...] = (None,)
        self._users = 1

    def assign(self, caller: str, topic: Hashable) -> None:
        """Says whose share it is part of. Callers that have no name cannot be told apart."""
        memory = self._memory
        if memory:
            self._charge(-memory)
        self._holders = ((caller, topic), (caller, None), (None, topic)) if caller else ((caller, topic),)
        if memory:
            self._charge(memory)

    def grow(self, payload: int, records: int = 0, overhead: int = 0) -> None:
        """`payload` is bytes of bodies or records, and `overhead` the bytes of the objects around them."""
        capacity, limits = self._capacity, self._capacity.limits
        # A request that has the sidecar to itself always fits these two, since retrying could not help it.
        most = limits.max_bytes_in_flight
        if most and payload and capacity.bytes + payload > most and capacity.bytes > self.payload:
            raise _too_many("bytes")
        most = limits.max_records_in_flight
        if most and records and capacity.records + records > most and capacity.records > self._records:
            raise _too_many("records")
        self.require(COPIES * payload + overhead)
        self.take(payload, records, overhead)

    def cover(self, payload: int) -> None:
        """Grows to that much payload, unless it has it."""
        if payload > self.payload:
            self.grow(payload - self.payload)

    def take(self, payload: int, records: int = 0, overhead: int = 0) -> None:
        """Without asking: for what exists already, or, with negative amounts, no longer does."""
        self._capacity.bytes += payload
        self._capacity.records += records
        self.payload += payload
        self._records += records
        self._charge(COPIES * payload + overhead)

    def grow_for_spool(self) -> None:
        """The payload is about to be in four places: the records, their parcel, and twice in SQLite."""
        self.require(self.payload, unused=(COPIES - 1) * self.payload)
        self._charge(self.payload)

    def require(self, memory: int, unused: int = 0) -> None:
        """Raises unless that many more bytes may be held now. Enough for a step that frees them itself.

        `unused` is how many that are charged already the step will also allocate.
        """
        capacity = self._capacity
        usable = capacity.usable()
        free = usable - capacity.memory - memory
        if 2 * free >= usable and memory < usable // _SPARED:
            return
        if self._memory + memory > (most := usable - usable // _SPARED):
            raise Refused(
                f"the request would take over {most // MIB} MiB of memory, which is all that "
                f"limits.max_memory_bytes ({capacity.limits.max_memory_bytes}) leaves for it",
                Cause.TOO_LARGE,
                remedy="send fewer records, elements or headers in each request, or raise that limit",
            )
        own, *joint = (capacity.held.get(holder, 0) + memory for holder in self._holders)
        if own <= free // _SPARED or (own <= _SMALL_BYTES and free > -_HEADROOM // 2):
            return  # a light user passes, whatever else its caller or its topic is doing
        if own == self._memory + memory:  # the only request of its caller to its topic
            fair = free >= usable // _SPARED
        else:
            fair = own <= _OWN_SHARE * free and all(held <= _JOINT_SHARE * free for held in joint)
        # With no other large request or crowd of connections to wait for, refusing could not help.
        alone = capacity.bytes - self.payload < MIB and capacity.memory - self._memory < usable // 4
        fair = fair and (capacity.really_has(memory + unused) or alone)
        if not fair:
            raise Refused(
                "this topic or caller has used its share of limits.max_memory_bytes",
                Cause.BUSY,
                remedy=_AGAIN,
            )

    def share(self) -> None:
        """It will be released once more."""
        self._users += 1

    def release(self) -> None:
        self._users -= 1
        if not self._users:
            capacity = self._capacity
            capacity.requests -= self._requests
            if self._memory:
                capacity.records -= self._records
                capacity.bytes -= self.payload
                self._charge(-self._memory)

    def _charge(self, memory: int) -> None:
        self._memory += memory
        self._capacity.memory += memory
        held = self._capacity.held
        for holder in self._holders:
            if total := held.pop(holder, 0) + memory:
                held[holder] = total


def _too_many(what: str) -> Refused:
    return Refused(
        f"too many {what} are waiting for the broker (limits.max_{what}_in_flight)", Cause.BUSY, remedy=_AGAIN
    )
