"""A parcel is one batch of one request as the spool stores it, and a shipment those that leave together."""

import sqlite3
from collections.abc import Iterator, Sequence
from itertools import groupby

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, replace

from sidecar.core import Failure, HeaderColumns, Headers, Messages, Schema
from sidecar.state.database import scalar, transaction
from sidecar.state.keys import pack
from sidecar.state.record_ids import ID_HEADER, HeadersWithIds, record_ids

COLUMNS = "topic, accepted, count, unit, parts, caller, destination, records"
_MARKS = "?, ?, ?, ?, ?, ?, ?, ?"
_AMONG = "position IN (SELECT value FROM json_each(?))"
_MAX_PARCELS = 1000  # in a shipment: requests wait while it is read, which is slow beside a busy loop
ROWS_IN_A_STATEMENT = 100  # many, because each statement waits for the GIL
ROW_BYTES = 100  # as the tables' triggers count it


class _Records(Struct, array_like=True, gc=False):
    keys: list[bytes | None]
    values: list[bytes | None]
    partitions: list[int | None] | None
    headers: Sequence[Headers] | None
    timestamps: list[int | None] | None
    size: int
    id_stem: bytes = b""  # empty if the ids are among the headers
    header_columns: dict[str, list[bytes]] = {}  # with a stem, where there are no `headers`

    def all_headers(self) -> Sequence[Headers] | None:
        if not self.id_stem:
            return self.headers
        ids = record_ids(self.id_stem, len(self.values))
        if self.headers is None:
            return HeaderColumns(self.header_columns | {ID_HEADER: ids})
        return [[*own, (ID_HEADER, id)] for own, id in zip(self.headers, ids, strict=True)]


_unpack_records = msgspec.msgpack.Decoder(_Records).decode
_unpack_destination = msgspec.msgpack.Decoder(tuple[str, Schema | None]).decode


class Parcel(Struct, gc=False):
    topic: str  # canonical
    accepted: int  # epoch milliseconds
    count: int
    unit: int | None  # shared by the parcels of an atomic request
    parts: int  # how many those are
    caller: str
    destination: bytes  # the topic as it was spelled, and the schema if the broker must be told it
    records: bytes
    position: int = 0  # in its table

    @property
    def size(self) -> int:
        return ROW_BYTES + len(self.destination) + len(self.records)

    def messages(self) -> Messages:
        topic, schema = _unpack_destination(self.destination)
        own = _unpack_records(self.records)
        times: list[int | None] = [self.accepted] * self.count
        if own.timestamps:
            times = [self.accepted if time is None else time for time in own.timestamps]
        return Messages(
            topic, own.keys, own.values, own.partitions, own.all_headers(), times, None, schema, own.size
        )

    def only(self, indexes: list[int]) -> "Parcel":
        if len(indexes) == self.count:
            return self
        messages = self.messages().only(indexes)
        messages.size = messages.measure()
        return replace(self, count=len(indexes), records=pack_records(messages))


def pack_records(messages: Messages) -> bytes:
    columns = messages.keys, messages.values, messages.partitions, messages.headers, messages.timestamps
    records = _Records(*columns, messages.size)
    if isinstance(headers := messages.headers, HeadersWithIds):
        records.headers, records.id_stem = headers.own, headers.stem
        if isinstance(headers.own, HeaderColumns):
            records.headers, records.header_columns = None, headers.own.columns
    return pack(records)


class Shipment(Struct):
    positions: list[int]  # none if it must wait for another topic's
    count: int = 0
    size: int = 0
    note: bytes | None = None  # the forwarder's, if it may have been written already


class Total(Struct):
    place: str  # waiting or set_aside
    topic: str
    count: int
    size: int
    problem: str | None


def add(db: sqlite3.Connection, parcels: list[Parcel]) -> None:
    for start in range(0, len(parcels), ROWS_IN_A_STATEMENT):
        some = parcels[start : start + ROWS_IN_A_STATEMENT]
        values = [value for parcel in some for value in astuple(parcel)[:-1]]
        db.execute(f"INSERT INTO waiting ({COLUMNS}) VALUES " + ",".join([f"({_MARKS})"] * len(some)), values)


def totals(db: sqlite3.Connection) -> list[Total]:
    return [Total(*row) for row in db.execute("SELECT * FROM totals")]


def oldest(db: sqlite3.Connection) -> int | None:
    accepted: int | None = scalar(db, "SELECT accepted FROM waiting ORDER BY position LIMIT 1")
    return accepted


def note_problem(db: sqlite3.Connection, topic: str, problem: str | None) -> None:
    db.execute("UPDATE totals SET problem = ? WHERE place = 'waiting' AND topic = ?", (problem, topic))


def next_shipment(db: sqlite3.Connection, topic: str, max_records: int, max_bytes: int) -> Shipment | None:
    """From the head of the topic's queue. None if that is empty."""
    if in_doubt := db.execute("SELECT positions, note FROM in_doubt WHERE topic = ?", [topic]).fetchone():
        return _shipment(db, msgspec.json.decode(in_doubt[0]), in_doubt[1])
    query = (
        "SELECT position, count, length(records) + length(destination), unit, parts, destination "
        f"FROM waiting WHERE topic = ? ORDER BY position LIMIT {_MAX_PARCELS}"
    )
    shipment, first_destination = Shipment([]), None
    for position, count, size, unit, parts, destination in db.execute(query, [topic]):
        if not shipment.positions:
            if parts > 1:
                return _whole_unit(db, topic, unit)
            first_destination = destination
        elif (
            parts > 1
            or destination != first_destination
            or shipment.count + count > max_records
            or shipment.size + size > max_bytes
        ):
            break
        shipment.positions.append(position)
        shipment.count += count
        shipment.size += size
    return shipment if shipment.positions else None


def _whole_unit(db: sqlite3.Connection, topic: str, unit: int) -> Shipment:
    """It leaves with its first topic, once it heads the queue of each. Meanwhile it holds those queues."""
    parts = db.execute("SELECT position, topic FROM waiting WHERE unit = ? ORDER BY 1", [unit]).fetchall()
    head = "SELECT unit FROM waiting WHERE topic = ? ORDER BY position LIMIT 1"
    if parts[0][1] != topic or any(scalar(db, head, each) != unit for each in {each for _, each in parts}):
        return Shipment([])
    return _shipment(db, [position for position, _ in parts], None)


def _shipment(db: sqlite3.Connection, positions: list[int], note: bytes | None) -> Shipment:
    query = f"SELECT sum(count), sum(length(records) + length(destination)) FROM waiting WHERE {_AMONG}"
    count, size = db.execute(query, [str(positions)]).fetchone()
    return Shipment(positions, count, size, note)


def load(db: sqlite3.Connection, shipment: Shipment) -> list[Parcel]:
    query = f"SELECT {COLUMNS}, position FROM waiting WHERE {_AMONG} ORDER BY position"
    return [Parcel(*row) for row in db.execute(query, [str(shipment.positions)])]


def put_in_doubt(db: sqlite3.Connection, topic: str, shipment: Shipment) -> None:
    values = topic, str(shipment.positions), shipment.note
    db.execute("INSERT OR REPLACE INTO in_doubt VALUES (?, ?, ?)", values)


def settle(
    db: sqlite3.Connection, topic: str, verdicts: list[tuple[Parcel, dict[int, Failure | None]]]
) -> None:
    """A verdict names the records that were not written: with why, or with None if they are to wait."""
    with transaction(db):
        db.execute("DELETE FROM in_doubt WHERE topic = ?", [topic])
        db.execute(f"DELETE FROM waiting WHERE {_AMONG}", [str([parcel.position for parcel, _ in verdicts])])
        for parcel, verdict in verdicts:
            if waiting := [index for index in sorted(verdict) if verdict[index] is None]:
                query = f"INSERT INTO waiting ({COLUMNS}, position) VALUES ({_MARKS}, ?)"
                db.execute(query, astuple(parcel.only(waiting)))
            for failure, indexes in groupby(sorted(verdict), verdict.__getitem__):
                if failure is not None:
                    query = f"INSERT INTO set_aside ({COLUMNS}, cause, reason) VALUES ({_MARKS}, ?, ?)"
                    part = astuple(parcel.only(list(indexes)))[:-1]
                    db.execute(query, (*part, failure.cause.value, failure.message))


def each_set_aside(db: sqlite3.Connection, topic: str | None) -> Iterator[tuple[Parcel, str, str]]:
    """With the cause and the reason. An atomic request comes whole if any of its topics is that one."""
    query = (
        "SELECT position FROM set_aside WHERE ?1 IS NULL OR topic = ?1 "
        "OR unit IN (SELECT unit FROM set_aside WHERE topic = ?1) ORDER BY position"
    )
    for [position] in db.execute(query, [topic]).fetchall():
        query = f"SELECT cause, reason, {COLUMNS}, position FROM set_aside WHERE position = ?"
        if row := db.execute(query, [position]).fetchone():
            yield Parcel(*row[2:]), row[0], row[1]


def take_from_aside(db: sqlite3.Connection, parcel: Parcel) -> None:
    db.execute("DELETE FROM set_aside WHERE position = ?", [parcel.position])
