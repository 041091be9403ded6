"""Records that are answered for once they are on disk, and forwarded when the broker takes them."""

import asyncio
import logging
import secrets
import sqlite3
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic, time

from msgspec import Struct

from sidecar import metrics, tasks
from sidecar.backends import Backend
from sidecar.core import Caller, Messages
from sidecar.errors import Cause, Refused, SidecarError
from sidecar.pipeline.capacity import Capacity
from sidecar.pipeline.forwarding import Forwarding
from sidecar.pipeline.observers import Observer
from sidecar.state import parcels
from sidecar.state.database import DISK_ERRORS, give_space_back, room_on_disk
from sidecar.state.groups import Groups
from sidecar.state.keys import Change, pack
from sidecar.state.opening import State
from sidecar.state.parcels import Parcel, Total

log = logging.getLogger(__name__)

MAX_TOPICS = 1000  # with records waiting: while the broker is down, any name is believed
_PATIENCE = 2.0  # seconds for the broker to say what it thinks of a topic
_AGAIN = "nothing was written, so send the request again later"


class _Deposit(Struct, gc=False):
    parcels: list[Parcel]
    keys: Sequence[Change]


class Spool:
    def __init__(self, backend: Backend, state: State, capacity: Capacity, observe: Observer) -> None:
        self._broker = backend.broker
        self._names = backend.names
        self._max_bytes = backend.settings.spool.max_bytes
        self._database = state.database
        self._keys = state.local_keys
        self._deposits = Groups[_Deposit, None](partial(self._database.run, self._write))
        self._unreachable: set[str | None] = set()  # topics that are taken unchecked
        self._totals: list[Total] = []
        self._oldest: int | None = None
        forwarder = backend.forwarder(state.folder_id)
        self._takes_atomic = forwarder.transactional
        self._forwarding = Forwarding(
            self._database, self._broker, forwarder, capacity, observe, self._unreachable.discard
        )
        self._upkeep = [
            tasks.repeat(0.25, self._refresh),
            tasks.repeat(1, self._give_space_back),
            # Forwarding tells when a topic answers again, but only if it has records.
            tasks.repeat(10, lambda: self._unreachable.intersection_update(self._waiting_topics())),
        ]
        metrics.gauge("spool_records", "Spooled records that wait.", partial(self.count, "waiting"))
        metrics.gauge("spool_records_set_aside", "Records set aside.", partial(self.count, "set_aside"))
        metrics.gauge(
            "spool_bytes", "What counts against spool.max_bytes.", lambda: sum(t.size for t in self._totals)
        )
        metrics.gauge("spool_max_bytes", "The setting spool.max_bytes.", lambda: self._max_bytes)
        metrics.gauge(
            "spool_oldest_record_seconds",
            "How long the oldest spooled record has waited.",
            lambda: max(0, time() - self._oldest / 1000) if self._oldest else 0,
        )

    async def start(self) -> None:
        await self._refresh()
        self._unreachable |= self._waiting_topics()  # as they probably were, so no request waits to find out

    def count(self, place: str) -> int:
        return sum(total.count for total in self._totals if total.place == place)

    async def require_topic(self, name: str) -> None:
        """Like the broker's, but for an outage."""
        if (topic := self._names.canonical(name)) not in self._unreachable:
            await self._unless_down(topic, self._broker.require_topic(name))

    async def check(self, messages: Messages) -> None:
        """Likewise."""
        if (topic := self._names.canonical(messages.topic)) not in self._unreachable:
            await self._unless_down(topic, self._broker.check(messages))

    async def accept(
        self, batches: list[Messages], caller: Caller, atomic: bool, keys: Sequence[Change]
    ) -> None:
        """Returns once the records, and their keys' entries with them, are synced to disk."""
        if atomic and not self._takes_atomic:
            await self._broker.send_atomic(batches)  # which refuses, in its own words
        now, with_schema = int(time() * 1000), self._broker.one_schema_per_send
        unit, parts = (secrets.randbits(63), len(batches)) if atomic else (None, 1)
        deposit = _Deposit([], keys)
        for messages in batches:
            topic = self._names.canonical(messages.topic) or messages.topic
            destination = pack((messages.topic, messages.value_schema if with_schema else None))
            records = parcels.pack_records(messages)
            deposit.parcels.append(
                Parcel(topic, now, len(messages.values), unit, parts, caller.identity, destination, records)
            )
        await self._deposits.add(deposit)
        for parcel in deposit.parcels:
            self._forwarding.wake(parcel.topic)

    async def drain(self, deadline: float, patience: float) -> None:
        """Until it is empty, or all that is left is stuck and nothing has moved for `patience` seconds."""
        began = monotonic()
        while True:
            await self._refresh()
            idle = monotonic() - max(began, self._forwarding.forwarded_at)
            if (
                not self._waiting_topics()
                or monotonic() >= deadline
                or (idle >= patience and self._forwarding.stuck)
            ):
                return
            await asyncio.sleep(0.05)

    async def close(self) -> None:
        for task in self._upkeep:
            task.cancel()
        await self._forwarding.close()
        await self._refresh()
        for total in self._totals:
            fields = {"topic": total.topic, "records": total.count, "folder": str(self._database.folder)}
            what = "are left in the spool" if total.place == "waiting" else "remain set aside in the spool"
            log.warning("records %s", what, extra={"fields": fields})

    async def _unless_down(self, topic: str | None, asking: Awaitable[None]) -> None:
        try:
            async with asyncio.timeout(_PATIENCE):
                await asking
            return
        except SidecarError as error:
            if not error.cause.transient:
                raise
        except TimeoutError:
            pass
        self._unreachable.add(topic)

    def _waiting_topics(self) -> set[str]:
        return {total.topic for total in self._totals if total.place == "waiting"}

    async def _refresh(self) -> None:
        """Also finds what was there at the start, and what `sidecar spool retry` has put back."""
        with suppress(*DISK_ERRORS):  # accepting and forwarding report them
            self._totals, self._oldest = await self._database.query(
                lambda db: (parcels.totals(db), parcels.oldest(db))
            )
        for topic in self._waiting_topics():
            self._forwarding.wake(topic)

    async def _give_space_back(self) -> None:
        with suppress(*DISK_ERRORS):
            while await self._database.query(give_space_back):
                pass

    def _write(self, deposits: list[_Deposit]) -> list[Exception | None]:
        """On the database's thread."""
        try:
            refusals = self._admit(self._database.connection(), deposits)
            taken = [deposit for deposit, refusal in zip(deposits, refusals, strict=True) if refusal is None]
            load = [parcel for each in taken for parcel in each.parcels]
            keys = {change.key: change.entry for each in taken for change in each.keys}
            if keys or len(load) > parcels.ROWS_IN_A_STATEMENT:
                self._keys.commit(keys, lambda db: parcels.add(db, load))
            else:  # BEGIN and COMMIT would each wait for the GIL
                parcels.add(self._database.connection(), load)
        except DISK_ERRORS as error:
            if (
                getattr(error, "sqlite_errorname", "") == "SQLITE_IOERR_FSYNC"
            ):  # a restart may find the commit
                problem = "the spool's disk failed to sync, and the records may or may not be kept"
                raise SidecarError(problem, Cause.OUTCOME_UNKNOWN) from None
            raise _full(f"the spool cannot be written: {error}") from None
        return refusals

    def _admit(self, db: sqlite3.Connection, deposits: list[_Deposit]) -> list[Exception | None]:
        used, topics = db.execute("SELECT total(size), total(place = 'waiting') FROM totals").fetchone()
        crowded = topics >= MAX_TOPICS
        known = {total.topic for total in parcels.totals(db)} if crowded else set()
        room = room_on_disk(db, self._database.folder)
        refusals: list[Exception | None] = []
        for deposit in deposits:
            size, refusal = sum(parcel.size for parcel in deposit.parcels), None
            if size > self._max_bytes:
                problem = f"the records take {size} bytes, which is over spool.max_bytes"
                refusal = Refused(problem, Cause.TOO_LARGE, remedy="send fewer in each request")
            elif used + size > self._max_bytes:
                refusal = _full(f"the spool is full (spool.max_bytes is {self._max_bytes})")
            elif size > room:
                refusal = _full("the spool's disk is full")
            elif crowded and any(parcel.topic not in known for parcel in deposit.parcels):
                refusal = _full(f"the spool is full: it has records for {MAX_TOPICS} topics")
            elif deposit.keys:
                refusal = self._keys.refusal_by_disk()
            if refusal is None:
                used, room = used + size, room - size
            refusals.append(refusal)
        return refusals


def _full(problem: str) -> Refused:
    return Refused(problem, Cause.BUSY, remedy=_AGAIN)
