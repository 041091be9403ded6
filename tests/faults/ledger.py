"""What callers were told, and the check of that against what the topics hold."""

import io
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import fastavro

KEY_SCHEMA = "string"
VALUE_SCHEMA = {
    "type": "record",
    "name": "Numbered",
    "fields": [{"name": name, "type": "int"} for name in ("caller", "request", "index")],
}

NOT_WRITTEN, UNKNOWN = "not_written", "unknown"
SOMEWHERE = "somewhere"  # spooled, or written to Pulsar, whose ids are not offsets


class Number(NamedTuple):
    """Names a record, and sorts in the order that its caller sent it."""

    caller: int
    request: int
    index: int

    @property
    def key(self):
        return f"key-{(self.caller + self.request + self.index) % 13}"


class Position(NamedTuple):
    partition: int
    offset: int


class Stored(NamedTuple):
    topic: str
    position: Position
    key: str
    number: Number


@dataclass
class Entry:
    """One request. Its records are numbered across its topics."""

    caller: int
    request: int
    topics: list[str]  # of each record
    atomic: bool = False
    bad: bool = False  # must never be written, whatever the answer
    status: int | None = None  # None if no answer came
    results: list[dict] | None = None  # the answer's result for each record

    def promises(self):
        """For each record: a Position, SOMEWHERE, NOT_WRITTEN or UNKNOWN."""
        if self.status == 202:
            return [SOMEWHERE] * len(self.topics)
        if self.status in (200, 500, 504):
            return [
                SOMEWHERE if "messageId" in each else each.get("outcome") or Position(**each)
                for each in self.results or ()
            ]
        return [UNKNOWN if self.status is None and not self.bad else NOT_WRITTEN] * len(self.topics)


def read_back(kafka, topics, committed=True):
    key_schema, value_schema = fastavro.parse_schema(KEY_SCHEMA), fastavro.parse_schema(VALUE_SCHEMA)

    def decode(framed, schema):
        return fastavro.schemaless_reader(io.BytesIO(framed[5:]), schema)

    return [
        Stored(
            topic,
            Position(message.partition(), message.offset()),
            decode(message.key(), key_schema),
            Number(**decode(message.value(), value_schema)),
        )
        for topic in topics
        for message in kafka.read(topic, committed)
    ]


def broken_promises(entries, stored):
    """A line for each, starting with its kind."""
    copies = defaultdict(list)
    for record in stored:
        copies[record.number].append(record)
    broken, acknowledged = [], set()
    for entry in entries:
        numbers = [Number(entry.caller, entry.request, index) for index in range(len(entry.topics))]
        promises = entry.promises()
        placed = [promise not in (NOT_WRITTEN, UNKNOWN) for promise in promises]
        if (
            len(promises) != len(numbers)
            or (entry.status in (200, 202)) != all(placed)
            or (entry.bad and any(placed))
        ):
            broken.append(f"wrong answer: {entry}")
        found = [copies.pop(number, []) for number in numbers]
        if entry.atomic and any(found) and not all(found):
            broken.append(f"partial: {sum(map(bool, found))} of {len(found)} records of {numbers[0]}")
        for number, topic, promise, records in zip(numbers, entry.topics, promises, found, strict=False):
            if kind := _fault(number, topic, promise, records):
                places = [record.position for record in records]
                broken.append(f"{kind}: {number} got {entry.status}, {promise}, and is at {places}")
            if promise not in (NOT_WRITTEN, UNKNOWN):
                acknowledged.add(number)
    broken += [f"never sent: {number}" for number in copies]
    return broken + _out_of_order(stored, acknowledged)


def require_kept_promises(entries, stored):
    broken = broken_promises(entries, stored)
    kinds = Counter(line.partition(":")[0] for line in broken)
    assert not broken, "\n".join([str(dict(kinds)), *broken[:10]])


def _fault(number, topic, promise, records):
    if len(records) > 1:
        return "duplicated"
    if not records:
        return None if promise in (NOT_WRITTEN, UNKNOWN) else "lost"
    [record] = records
    if promise == NOT_WRITTEN:
        return "written"
    if (record.topic, record.key) != (topic, number.key) or promise not in (
        UNKNOWN,
        SOMEWHERE,
        record.position,
    ):
        return "misplaced"
    return None


def _out_of_order(stored, acknowledged):
    """In a partition: all of a request's records, and the acknowledged ones across a caller's requests."""
    broken, last = [], {}
    for topic, position, _, number in sorted(stored):
        sequences = [(number.caller, number.request)] + [(number.caller,)] * (number in acknowledged)
        for sequence in sequences:
            before = last.get((topic, position.partition, sequence), number)
            if before > number:
                broken.append(f"reordered: {number} is behind {before} at {position}")
            last[topic, position.partition, sequence] = number
    return broken
