"""A cell's topic, schemas and ready requests. Every server on one route is sent the same bytes."""

import base64
import io
import uuid
from dataclasses import dataclass
from functools import cache

import fastavro
import orjson

from benchmarks.grid import BARE_ROUTES, SCHEMA_FORMATS, Cell
from benchmarks.records import Record, make_records, schema_text
from benchmarks.services import KafkaTopics, PulsarTopics, Services

_DISTINCT_RECORDS = 10_000
_DISTINCT_BYTES = 8_000_000
_MAX_CONNECTIONS = 128
_RECORDS_IN_FLIGHT = 3_200  # enough to keep a server busy through its linger and the broker's answer
_BODY_BYTES_IN_FLIGHT = 10 << 20  # well within what the sidecar holds by default
_RECORDS_FOR_EACH_DEAD_LETTER = 10
_EVENT = {"specversion": "1.0", "source": "/shop/checkout", "type": "order", "time": "2027-01-01T12:00:00Z"}


@dataclass(frozen=True)
class Workload:
    cell: Cell
    topics: KafkaTopics | PulsarTopics
    topic: str
    dead_letter_topic: str | None
    records: list[Record]
    headers: dict[str, str]
    paths: list[str]  # one for each body, since a bare value's key is in the query
    bodies: list[bytes]

    @property
    def connections(self) -> int:
        """Enough to saturate a server, and too few to be refused."""
        return min(
            _MAX_CONNECTIONS,
            max(4, _RECORDS_IN_FLIGHT // self.cell.batch),
            _BODY_BYTES_IN_FLIGHT // max(map(len, self.bodies)),
        )

    def stored(self) -> int:
        return sum(self.topics.count(topic) for topic in (self.topic, self.dead_letter_topic) if topic)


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
    dead_letter_topic = None
    if cell.feature == "dead-letter":
        topics.create(dead_letter_topic := f"{topic}-dead")
        records = [
            (key, value if number % _RECORDS_FOR_EACH_DEAD_LETTER else value | {"createdAt": "yesterday"})
            for number, (key, value) in enumerate(records, 1)
        ]
    batches = [records[start : start + cell.batch] for start in range(0, count, cell.batch)]
    path, headers, write = f"/producers/{topic}", {"Content-Type": "application/json"}, _light4j
    if cell.route == "v2":
        path, write = f"/topics/{topic}", _v2
        headers = {"Content-Type": f"application/vnd.kafka.{cell.format}.v2+json"}
    elif cell.route == "v3":
        path, write = f"/v3/clusters/{topics.cluster_id()}/topics/{topic}/records", _v3
    elif cell.route == "v3-batch":
        path, write = f"/v3/clusters/{topics.cluster_id()}/topics/{topic}/records:batch", _v3_batch
    elif cell.route == "events":
        named = f"schemaId={pins['value']}" if pins else f"format={cell.format}"
        path, headers, write = f"/events/{topic}?{named}&key={{key}}", _bare_headers(cell), _bare
    elif cell.route in BARE_ROUTES:
        path, headers, write = f"/{cell.route}/{topic}?key={{key}}", _bare_headers(cell), _bare
    if cell.keyed:
        headers["Idempotency-Key"] = "{unique}"  # wrk.lua fills it in
    paths = [path.format(key=batch[0][0]) for batch in batches]
    bodies = [write(cell, pins, batch) for batch in batches]
    return Workload(cell, topics, topic, dead_letter_topic, records, headers, paths, bodies)


def avro_payload(shape: str, value: object) -> bytes:
    payload = io.BytesIO()
    fastavro.schemaless_writer(payload, _avro_schema(shape), value)
    return payload.getvalue()


@cache
def _avro_schema(shape: str) -> object:
    return fastavro.parse_schema(orjson.loads(schema_text(shape, "avro")))


def _bare_headers(cell: Cell) -> dict[str, str]:
    match cell.feature:
        case "encoded":
            return {"Content-Type": "avro/binary"}
        case "ce-structured":
            return {"Content-Type": f"application/cloudevents{'-batch' if cell.batch > 1 else ''}+json"}
        case "ce-binary":
            attributes = {f"ce-{name}": text for name, text in (_EVENT | {"id": "1"}).items()}
            return {"Content-Type": "application/json", **attributes}
    return {"Content-Type": "application/x-ndjson" if cell.batch > 1 else "application/json"}


def _bare(cell: Cell, pins: dict[str, int], records: list[Record]) -> bytes:
    """With no envelope, a string or bytes need no quoting or base64: the line is the value."""
    if cell.feature == "encoded":
        return avro_payload(cell.shape, records[0][1])
    if cell.feature == "ce-structured":
        events = [_EVENT | {"id": key, "data": value} for key, value in records]
        return orjson.dumps(events if cell.batch > 1 else events[0])
    return b"\n".join(orjson.dumps(value) for _, value in records)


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
    return b"".join(orjson.dumps(each) + b"\n" for each in _v3_records(cell, pins, records))


def _v3_batch(cell: Cell, pins: dict[str, int], records: list[Record]) -> bytes:
    entries = [{"id": str(at)} | each for at, each in enumerate(_v3_records(cell, pins, records))]
    return orjson.dumps({"entries": entries})


def _v3_records(cell: Cell, pins: dict[str, int], records: list[Record]) -> list[dict[str, object]]:
    named = {"schema_id": pins["value"]} if pins else {"type": cell.format.upper()}
    return [
        {"key": {"type": "STRING", "data": key}, "value": named | {"data": _value(cell, value)}}
        for key, value in records
    ]


def _value(cell: Cell, value: object) -> object:
    if cell.format == "string":
        return orjson.dumps(value).decode()
    return base64.b64encode(orjson.dumps(value)).decode() if cell.format == "binary" else value
