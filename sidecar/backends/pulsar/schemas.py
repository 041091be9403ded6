"""Pulsar's schema store: one history of value schemas for each topic, whose full name is the subject."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec

from sidecar import metrics
from sidecar.backends.pulsar.admin import Admin, reason_in
from sidecar.backends.pulsar.names import TopicName, parse_topic
from sidecar.backends.pulsar.schema_identity import identity
from sidecar.core import Format, Schema, SchemaRef, Side
from sidecar.errors import BadSchema, Cause, Refused, Unavailable, quote

TYPE_NAMES = {
    Format.AVRO: "AVRO",
    Format.AVRO_JSON: "JSON",
    Format.PROTOBUF_NATIVE: "PROTOBUF_NATIVE",
    Format.STRING: "STRING",
}
_FORMATS = {name: format for format, name in TYPE_NAMES.items()}
_UNWRITABLE = {
    "KEY_VALUE": "key-value schemas need message flags that Pulsar's Python client cannot set",
    "PROTOBUF": "it keeps only an Avro outline of the message; use PROTOBUF_NATIVE",
}


class _Document(msgspec.Struct):
    version: int
    type: str
    data: str | None = None
    properties: dict[str, str | None] | None = None


class _History(msgspec.Struct, rename="camel"):
    get_schema_responses: list[_Document]


class PulsarSchemas:
    """`announce` connects a producer with a schema. The admin API would ignore the namespace's policy."""

    def __init__(self, admin: Admin, announce: Callable[[TopicName, Schema], Awaitable[None]]) -> None:
        self._admin = admin
        self._announce = announce

    def subject(self, topic: str, side: Side) -> str | None:
        return parse_topic(topic).full if side == "value" else None

    async def fetch(self, ref: SchemaRef) -> Schema | None:
        if ref.subject is None or ref.id is not None:
            return None
        name = parse_topic(ref.subject)
        try:
            document = await self._find(name, ref)
        except Unavailable:
            metrics.registry_calls["unreachable",] += 1
            raise
        metrics.registry_calls["200" if document else "404",] += 1
        return _schema(name, document) if document else None

    async def register(self, ref: SchemaRef) -> Schema:
        assert ref.subject is not None and ref.format is not None and ref.text is not None
        await self._announce(parse_topic(ref.subject), Schema(ref.format, ref.text))
        if registered := await self.fetch(ref):
            return registered
        raise Unavailable("Pulsar took the schema but does not list it", remedy="name it by its version")

    async def rehearse(self, name: TopicName, schema: Schema) -> None:
        """Raises what `register` would, as far as our role may ask, and registers nothing."""
        policy = await self._admin.call("GET", f"namespaces/{name.namespace}/isAllowAutoUpdateSchema")
        if policy == (200, b"false"):
            raise schema_refused("schema auto updating is disabled in the namespace")
        body = {"type": TYPE_NAMES[schema.format], "schema": schema.text, "properties": {}}
        path = f"schemas/{name.path}/compatibility"
        status, content = await self._admin.call("POST", path, msgspec.json.encode(body))
        # The broker reports an incompatible schema as its own failure, with the exception's name.
        if status in (409, 422) or (status == 500 and b"IncompatibleSchemaException" in content):
            raise schema_refused(reason_in(content))

    async def close(self) -> None:
        """The admin connection is the broker's to close."""

    async def _find(self, name: TopicName, ref: SchemaRef) -> _Document | None:
        if ref.text is None:
            version = "" if ref.version is None else f"/{ref.version}"
            return await self._admin.get(f"schemas/{name.path}/schema{version}", _Document)
        # The broker's own search by text compares byte for byte.
        assert ref.format is not None
        history = await self._admin.get(f"schemas/{name.path}/schemas", _History)
        documents = history.get_schema_responses if history else []
        return await asyncio.to_thread(_first_match, Schema(ref.format, ref.text), documents)


def schema_refused(reason: str) -> Refused:
    return Refused(f"Pulsar refused the value schema: {quote(reason, 1000)}", Cause.UNKNOWN_SCHEMA)


def _first_match(wanted: Schema, documents: list[_Document]) -> _Document | None:
    ours = identity(wanted)
    for document in documents:
        with suppress(BadSchema):
            if _FORMATS.get(document.type) is wanted.format and (
                document.data == wanted.text or identity(Schema(wanted.format, document.data or "")) == ours
            ):
                return document
    return None


def _schema(name: TopicName, document: _Document) -> Schema | None:
    if document.type in ("BYTES", "NONE"):
        return None
    charset = (document.properties or {}).get("__charset") or "UTF-8"
    if document.type not in _FORMATS:
        why = _UNWRITABLE.get(document.type, f"it writes {', '.join(_FORMATS)} and BYTES")
    elif charset.upper() != "UTF-8":
        why = f"its text is {quote(charset)}, and ours is UTF-8"
    else:
        return Schema(_FORMATS[document.type], document.data or "", (), name.full, document.version)
    raise BadSchema(
        f"topic {quote(name.full, 200)} has a schema of type {document.type[:40]}, which the sidecar "
        f"cannot write: {why}"
    )
