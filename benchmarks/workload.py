"""A cell's topic, schemas and ready requests. Every server in the cell is sent the same bytes."""

import base64
import uuid
from dataclasses import dataclass

import orjson

from benchmarks.grid import SCHEMA_FORMATS, Cell
from benchmarks.records import Record, make_records, schema_text
from benchmarks.services import KafkaTopics, PulsarTopics, Services
from sidecar.config import Limits

_DISTINCT_RECORDS = 10_000
_DISTINCT_BYTES = 8_000_000
_MAX_CONNECTIONS = 128
_RECORDS_IN_FLIGHT = 3_200  # enough to keep a server busy through its linger and the broker's answer


@dataclass(frozen=True)
class Workload:
    cell: Cell
    topics: KafkaTopics | PulsarTopics
    topic: str
    records: list[Record]
    path: str
    content_type: str
    bodies: list[bytes]

    @property
    def connections(self) -> int:
        """Saturates a server, yet stays within half of what the sidecar holds in flight by default."""
        limits = Limits()
        held_bytes = 2 * max(map(len, self.bodies))  # a body, and its records encoded
        return min(
            _MAX_CONNECTIONS,
            max(4, _RECORDS_IN_FLIGHT // self.cell.batch),
            limits.max_records_in_flight // 2 // self.cell.batch,
            limits.max_bytes_in_flight // 2 // held_bytes,
        )

    def stored(self) -> int:
        return self.topics.count(self.topic)


def prepare(cell: Cell, services: Services, seed: int) -> Workload:
    topics = services.pulsar if cell.broker == "pulsar" else services.kafka
    topic = f"bench-{cell.name}-{uuid.uuid4().hex[:6]}"
    topics.create(topic)
    pins = {}
    if cell.format in SCHEMA_FORMATS:
        # Confluent's v2 has one format for both sides, so there a key needs a schema too.
        shapes = {"value": cell.shape} | ({"key": "key"} if cell.route == "v2" else {})
        for side, shape in shapes.items():
            pins[side] = topics.register(topic, side, cell.format, schema_text(shape, cell.format))
    distinct = min(_DISTINCT_RECORDS, _DISTINCT_BYTES // (cell.value_bytes or 1))
    count = max(4, distinct // cell.batch) * cell.batch
    records = make_records(cell.shape, cell.value_bytes, count, seed)
    batches = [records[start : start + cell.batch] for start in range(0, count, cell.batch)]
    path, content_type, write = f"/producers/{topic}", "application/json", _light4j
    if cell.route == "v2":
        path, content_type, write = f"/topics/{topic}", f"application/vnd.kafka.{cell.format}.v2+json", _v2
    elif cell.route == "v3":
        path, write = f"/v3/clusters/{topics.cluster_id()}/topics/{topic}/records", _v3
    return Workload(cell, topics, topic, records, path, content_type, [write(cell, pins, b) for b in batches])


def _light4j(cell: Cell, pins: dict[str, int], records: list[Record]) -> bytes:
    request: dict[str, object] = {"keyFormat": "STRING", "valueFormat": cell.format.upper()}
    if pins and cell.lookup in (None, "pinned"):
        request["valueSchemaVersion" if cell.broker == "pulsar" else "valueSchemaId"] = pins["value"]
    request["records"] = [{"key": key, "value": _value(cell, value)} for key, value in records]
    return orjson.dumps(request)


def _v2(cell: Cell, pins: dict[str, int], records: list[Record]) -> bytes:
    def spell(key: str) -> object:
        if cell.format == "protobuf":
            return {"id": key}
        return base64.b64encode(key.encode()).decode() if cell.format == "binary" else key

    request: dict[str, object] = {f"{side}_schema_id": id for side, id in pins.items()}
    request["records"] = [{"key": spell(key), "value": _value(cell, value)} for key, value in records]
    return orjson.dumps(request)


def _v3(cell: Cell, pins: dict[str, int], records: list[Record]) -> bytes:
    named = {"schema_id": pins["value"]} if pins else {"type": cell.format.upper()}
    return b"".join(
        orjson.dumps(
            {"key": {"type": "STRING", "data": key}, "value": named | {"data": _value(cell, value)}},
            option=orjson.OPT_APPEND_NEWLINE,
        )
        for key, value in records
    )


def _value(cell: Cell, value: object) -> object:
    if cell.format == "string":
        return orjson.dumps(value).decode()
    return base64.b64encode(orjson.dumps(value)).decode() if cell.format == "binary" else value
