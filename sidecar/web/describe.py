"""GET /producers/<topic>: a topic's schemas, and a request that works as it is."""

import asyncio
from collections.abc import Callable
from random import Random
from typing import Any

import msgspec

from sidecar.config import Settings, TopicSettings
from sidecar.core import SCHEMALESS, Caller, Format, Reply, Rules, Schema, SchemaRef, Side
from sidecar.dialects import Call
from sidecar.dialects.light4j import OneTopic
from sidecar.errors import Refused
from sidecar.framing import FRAMINGS
from sidecar.pipeline.capacity import Reservation
from sidecar.pipeline.produce import Pipeline
from sidecar.pipeline.request import Options, Request
from sidecar.samples import compile_sampler
from sidecar.schemas.cache import SchemaCache

_ATTEMPTS = 20
_SCHEMALESS_VALUES = {Format.JSON: {"hello": "world"}, Format.STRING: "hello", Format.BINARY: "aGVsbG8="}

_encode = msgspec.json.Encoder(decimal_format="number").encode


async def describe_topic(settings: Settings, pipeline: Pipeline, topic: str) -> Reply:
    await pipeline.require_topic(topic)
    schemas = await topic_schemas(settings, pipeline.cache, topic)
    answer: dict[str, Any] = {"topic": topic} | {
        side: schema and _shown(schema) for side, schema in schemas.items()
    }
    try:
        answer["example"] = await _example(settings, pipeline, topic, schemas)
    except Refused as error:
        answer |= {"example": None, "note": f"could not make an example: {error.message}"}
    return Reply(200, msgspec.json.format(_encode(answer)) + b"\n")


async def topic_schemas(settings: Settings, cache: SchemaCache, topic: str) -> dict[Side, Schema | None]:
    """Those that a request gets by naming none."""
    own = settings.topic(topic)
    versions: dict[Side, int | None] = {"key": own.key_schema_version, "value": own.value_schema_version}
    schemas: dict[Side, Schema | None] = {}
    for side, version in versions.items():
        subject = cache.subject(topic, side)
        if subject is None:
            schemas[side] = None
        elif version is None:
            schemas[side] = await cache.latest(topic, subject, 0)
        else:
            schemas[side] = await cache.pinned(SchemaRef(subject=subject, version=version))
    return schemas


def _shown(schema: Schema) -> dict[str, object]:
    shown = {
        "subject": schema.subject,
        "version": schema.version,
        "id": schema.id,
        "format": schema.format,
        "schema": schema.text,
    }
    references = [
        {"name": name, "subject": to.subject, "version": to.version, "schema": to.text}
        for name, to in schema.dependencies()
    ]
    return {**shown, "references": references} if references else dict(shown)


async def _example(
    settings: Settings, pipeline: Pipeline, topic: str, schemas: dict[Side, Schema | None]
) -> object:
    request: dict[str, object] = {}
    samplers: dict[Side, Callable[[Random], object]] = {"key": lambda _: "key-1"}
    for side, schema in schemas.items():
        if schema is not None:
            request |= (
                {f"{side}SchemaVersion": schema.version}
                if schema.id is None
                else {f"{side}SchemaId": schema.id}
            )
            if settings.topic(topic).strategy(side) != "topic_name":
                request[f"{side}SchemaSubject"] = schema.subject
        if schema is not None and schema.format not in SCHEMALESS:
            rules = Rules(bytes_encoding="base64")
            samplers[side] = await asyncio.to_thread(compile_sampler, schema, rules)
            if schema.format in (Format.AVRO, Format.AVRO_JSON) and _mentions_bytes(schema):
                request["bytesEncoding"] = "base64"
        elif side == "value":
            format = schema.format if schema else _schemaless_format(settings.topic(topic))
            samplers[side] = _constant(_SCHEMALESS_VALUES[format])
            if schema is None:
                request["valueFormat"] = format.lower()
    dialect, random = OneTopic(1), Random(0)
    problem = Refused("the only value found for the schema is null, which would be a tombstone")
    for _ in range(_ATTEMPTS):
        record = await asyncio.to_thread(lambda: {side: sample(random) for side, sample in samplers.items()})
        if record["value"] is not None:
            request["records"] = [record]
            try:
                await _dry_run(pipeline, dialect, topic, _encode(request))
                return request
            except Refused as error:
                problem = error
    raise problem


async def _dry_run(pipeline: Pipeline, dialect: OneTopic, topic: str, body: bytes) -> None:
    reservation = Reservation(pipeline.capacity)
    try:
        batches = dialect.parse(Call({"topic": topic}, {}, {}, body, reservation.require))
        await pipeline.deliver(Request(batches, Caller(), reservation, dialect.reply, Options(dry_run=True)))
    finally:
        reservation.release()


def _schemaless_format(settings: TopicSettings) -> Format:
    """For a topic with no value subject. Bare JSON must not be suggested where readers expect a schema."""
    if settings.value_subject_strategy != "topic_name":
        raise Refused(
            f"this topic's subjects are named after its records ({settings.value_subject_strategy}), "
            "so each request names its schema, by valueSchemaId or valueSchemaSubject"
        )
    format = Format(settings.value_format.upper()) if settings.value_format else None
    if format in SCHEMALESS:
        return format
    if format is not None or FRAMINGS[settings.framing].uses_single_object or settings.auto_register:
        raise Refused("this topic has no value schema yet; register one, or send its text as valueSchema")
    return Format.JSON


def _mentions_bytes(schema: Schema) -> bool:
    texts = [schema.text, *(to.text for _, to in schema.dependencies())]
    return any('"bytes"' in text or '"fixed"' in text for text in texts)


def _constant(value: object) -> Callable[[Random], object]:
    return lambda _: value
