"""The choice of schema where the broker keeps them: by topic and version, with no ids and none for keys."""

import asyncio

from msgspec.structs import replace

from sidecar.core import SCHEMALESS, Format, Schema, SchemaRef
from sidecar.errors import BadSchema, Option, Refused, quote
from sidecar.serializers.choice import EXISTENCE_MAX_AGE, Choice, Chooser

# A request's names for Pulsar's types.
_TYPES = {Format.JSONSCHEMA: Format.AVRO_JSON, Format.PROTOBUF: Format.PROTOBUF_NATIVE}


class PulsarChooser(Chooser):
    framed = False  # a message's metadata names its schema

    async def choose(self, ref: SchemaRef, *, fresh: bool = False, register: bool = False) -> Choice:
        self._refuse_contradictions(ref)
        self._refuse_what_pulsar_lacks(ref)
        choice = await super().choose(
            replace(ref, subject=None, strategy=None), fresh=fresh, register=register
        )
        if choice is Format.STRING and self._own_subject is not None:
            # Text for a STRING topic is under its schema, and messages must carry the version.
            schema = await self._cache.latest(self._topic, self._own_subject, EXISTENCE_MAX_AGE)
            if schema is not None and schema.format is Format.STRING:
                return schema
        return choice

    def _refuse_what_pulsar_lacks(self, ref: SchemaRef) -> None:
        if self._side == "key":
            if ref.pinned or ref.subject or ref.format not in (None, *SCHEMALESS):
                raise Refused(
                    "key schema: Pulsar's keys are plain text, and key-value schemas are not supported",
                    remedy="leave out the key's schema and format, and send the key as a string",
                )
        elif ref.id is not None:
            raise Refused(
                "value schema: Pulsar has no schema ids",
                remedy="name none for the latest, or name the schema by its text or its version, from 0",
                option=Option.VALUE_VERSION,
            )
        elif ref.strategy not in (None, "topic_name") or not self._is_own(ref.subject):
            raise Refused(
                f"value schema: Pulsar keeps schemas by topic, so {quote(self._topic)} cannot use the "
                f"subject {quote(ref.subject or ref.strategy or '')}",
                remedy="leave it out",
            )

    def _is_own(self, subject: str | None) -> bool:
        try:
            return subject in (None, f"{self._topic}-value") or (
                self._cache.subject(subject or "", "value") == self._own_subject
            )
        except Refused:
            return False

    async def _by_text(self, ref: SchemaRef, text: str, register: bool) -> Schema:
        sent = await self._in_pulsars_terms(ref, text)
        pin = SchemaRef(format=sent.format, subject=self._own_subject, text=sent.text)
        if known := await self._cache.pinned(pin, register=register and self._settings.auto_register):
            return known
        if not self._settings.auto_register:
            raise self._unknown(
                f"the schema text is not registered for topic {quote(self._topic)}",
                f"upload it, or let requests register it with {self._setting('auto_register')}: true",
            )
        self.unregistered = True
        return sent

    async def _in_pulsars_terms(self, ref: SchemaRef, text: str) -> Schema:
        asked = ref.format or await self._format_of_text(ref)
        format = _TYPES.get(asked, asked)
        if format is Format.STRING:
            raise Refused("value schema: the topic's schema is STRING", remedy="leave the schema text out")
        if format is Format.AVRO and await self._type_of_topic() is Format.AVRO_JSON:
            format = Format.AVRO_JSON
        if format is Format.PROTOBUF_NATIVE and not text.lstrip().startswith("{"):
            from sidecar.codec import protobuf

            source = Schema(Format.PROTOBUF, text)
            await self._compiler.codec(source, self._rules)  # runs protoc once, on the compiler's threads
            text = await asyncio.to_thread(protobuf.native_definition, source, ref.message)
        sent = Schema(format, text, subject=self._own_subject)
        try:
            codec = await self._compiler.codec(sent, self._rules)
        except BadSchema as error:
            if format is not Format.AVRO_JSON:
                raise
            raise BadSchema(
                f"Pulsar defines JSON values by an Avro schema, not by JSON Schema: {error.message}"
            ) from None
        if codec.name is None:
            raise BadSchema("value schema: Pulsar takes an Avro schema only if it is a record")
        return sent

    async def _type_of_topic(self) -> Format | None:
        latest = await self._cache.latest(self._topic, self._own_subject or "", EXISTENCE_MAX_AGE)
        return latest.format if latest else None
