"""Which schema, if any, a request's keys or values are written with."""

from sidecar.config import Settings, TopicSettings
from sidecar.core import SCHEMALESS, Format, Rules, Schema, SchemaRef, Side
from sidecar.errors import Cause, Refused, Unavailable, quote
from sidecar.schemas.cache import SchemaCache
from sidecar.serializers.compiled import Compiler

EXISTENCE_MAX_AGE = 30.0  # for asking only whether a subject exists

# A schema, a schemaless format, or None for keys that are written as they look.
Choice = Schema | Format | None


class Chooser:
    """The choice for one side of one request."""

    framed = True  # whether a payload starts with bytes that name its schema

    def __init__(
        self,
        cache: SchemaCache,
        compiler: Compiler,
        settings: Settings,
        topic: str,
        side: Side,
        rules: Rules,
    ) -> None:
        self.max_age: float | None = None  # how old the answer may be, if it rests on a latest version
        self.unregistered = False  # whether the answer is text that may be registered, and is not yet
        self._cache = cache
        self._max_schema_bytes = settings.limits.max_schema_bytes
        self._settings: TopicSettings = settings.topic(topic)
        self._topic = topic
        self._side = side
        self._compiler = compiler
        self._rules = rules
        self._own_subject = cache.subject(topic, side)

    async def choose(self, ref: SchemaRef, *, fresh: bool = False, register: bool = False) -> Choice:
        self._refuse_contradictions(ref)
        if ref.format in SCHEMALESS:
            await self._guard_schemaless(ref.format)
            return ref.format
        if self._own_subject is None:
            if ref == SchemaRef():
                return self._plain_key()
            raise Refused(f"this broker keeps no {self._side} schemas; send the {self._side} as a string")
        if ref.text is not None:
            return await self._by_text(ref, ref.text, register)
        if ref.pinned:
            return await self._pinned(ref)
        return await self._latest(ref, fresh)

    def _refuse_contradictions(self, ref: SchemaRef) -> None:
        side = self._side
        if ref.format in SCHEMALESS and (ref.pinned or ref.subject is not None):
            raise Refused(
                f"the {side} format {ref.format} has no schema, but the request names one for the {side}; "
                "leave out the format to use the schema, or the schema to send schemaless"
            )
        if ref.text is not None and (ref.id is not None or ref.version is not None):
            raise Refused(f"give the {side} schema's text, or its id or version, but not both")
        if ref.text is not None and len(ref.text) > self._max_schema_bytes:
            raise Refused(
                f"the {side} schema is over limits.max_schema_bytes ({self._max_schema_bytes})",
                Cause.TOO_LARGE,
            )

    async def _guard_schemaless(self, format: Format) -> None:
        if self._side == "key" or self._settings.allow_schemaless or self._own_subject is None:
            return
        if self._settings.value_subject_strategy != "topic_name":
            has = "has its schemas under record names"
        else:
            for max_age in (EXISTENCE_MAX_AGE, 0):  # ask again before refusing, in case it was deleted
                schema = await self._cache.latest(self._topic, self._own_subject, max_age)
                if schema is None or schema.format is format:
                    return
            has = f"has a schema (subject {quote(self._own_subject)})"
        raise Refused(
            f"topic {quote(self._topic)} {has}, and its readers could not read a schemaless {format} value; "
            f"send the value under the schema, or set {self._setting('allow_schemaless')}: true"
        )

    async def _pinned(self, ref: SchemaRef) -> Schema:
        named = None
        if ref.subject is None and ref.id is not None and self._strategy(ref) != "topic_name":
            named = await self._cache.pinned(SchemaRef(id=ref.id))
            if named is None:
                raise self._unknown(f"there is no schema with id {ref.id}")
        subject = await self._subject(ref, named)
        pin = SchemaRef(subject=subject, id=ref.id, version=ref.version)
        framing = self._settings.framing
        schema = await self._cache.pinned(pin, need_id=framing == "confluent")
        if schema and schema.id is None and framing == "auto" and schema.format is not Format.AVRO:
            schema = await self._cache.pinned(pin, need_id=True)  # only Avro can do without an id
        if schema:
            return schema
        if ref.id is None:
            raise self._unknown(f"subject {quote(subject)} has no version {ref.version}")
        if ref.version is None:
            raise self._unknown(f"id {ref.id} is not registered under subject {quote(subject)}")
        raise self._unknown(f"id {ref.id} is not version {ref.version} of subject {quote(subject)}")

    async def _latest(self, ref: SchemaRef, fresh: bool) -> Choice:
        settings, is_key = self._settings, self._side == "key"
        subject = ref.subject or self._own_subject
        assert subject is not None
        if not is_key or ref.strategy is not None:
            subject = await self._subject(ref, None)
        nothing_named = ref.format is None and ref.subject is None and ref.message is None
        configured = Format(settings.value_format.upper()) if settings.value_format else None
        max_age = 0 if fresh else settings.key_latest_max_age if is_key else settings.latest_max_age
        may_be_schemaless = not is_key and nothing_named and configured in SCHEMALESS
        # Having no subject is the usual state of such a topic, so it must not cost a call per request.
        if may_be_schemaless and await self._cache.latest(self._topic, subject, EXISTENCE_MAX_AGE) is None:
            return configured
        self.max_age = max_age
        schema = await self._cache.latest(self._topic, subject, max_age)
        if schema is not None:
            return schema
        if nothing_named and is_key:
            return self._plain_key()
        if may_be_schemaless:
            return configured
        if max_age and (schema := await self._cache.latest(self._topic, subject, 0)):  # just registered
            return schema
        advice = "register a schema under it"
        if not is_key:
            advice += (
                ', or send schemaless with "valueFormat": "json" (or string, or binary; in Confluent '
                'v3, "type") '
                f"or the setting {self._setting('value_format')}"
            )
        raise self._unknown(f"subject {quote(subject)} has no schema", advice)

    async def _by_text(self, ref: SchemaRef, text: str, register: bool) -> Schema:
        framing = self._settings.framing
        sent = Schema(ref.format or await self._format_of_text(ref), text)
        await self._compiler.codec(sent, self._rules)  # bad text is refused as such, not as unknown
        if sent.format is Format.AVRO and framing in ("fingerprint", "embedded"):
            return sent
        may_embed = sent.format is Format.AVRO and framing == "auto"
        if may_embed and await self._compiler.in_folder(sent):
            return sent
        subject = await self._subject(ref, sent)
        pin = SchemaRef(format=sent.format, subject=subject, text=text)
        try:
            schema = await self._cache.pinned(
                pin, need_id=True, register=register and self._settings.auto_register
            )
        except Unavailable:
            if may_embed:
                return sent
            raise
        self.unregistered = schema is None and self._settings.auto_register
        if schema is None and not may_embed and not self.unregistered:
            raise self._unknown(
                f"the schema text is not registered under subject {quote(subject)}",
                f"register it, or let requests do so with {self._setting('auto_register')}: true",
            )
        return schema or sent

    async def _format_of_text(self, ref: SchemaRef) -> Format:
        configured = self._settings.value_format
        if self._side == "value" and configured and Format(configured.upper()) not in SCHEMALESS:
            return Format(configured.upper())
        if self._settings.framing != "confluent":
            return Format.AVRO
        subject = ref.subject or self._own_subject or ""
        for max_age in (EXISTENCE_MAX_AGE, 0):  # ask again before refusing, in case it was just registered
            if latest := await self._cache.latest(self._topic, subject, max_age):
                return latest.format
        raise Refused(
            f"the {self._side} schema's text needs {self._side}Format: avro, jsonschema or protobuf"
        )

    def _plain_key(self) -> Format | None:
        return Format(self._settings.key_format.upper()) if self._settings.key_format else None

    def _strategy(self, ref: SchemaRef) -> str:
        return ref.strategy or self._settings.strategy(self._side)

    async def _subject(self, ref: SchemaRef, schema: Schema | None) -> str:
        assert self._own_subject is not None
        strategy = self._strategy(ref)
        if ref.subject is not None or strategy == "topic_name":
            return self._own_subject if ref.subject is None else ref.subject
        name = (await self._compiler.codec(schema, self._rules)).name if schema else ref.message
        if name is None:
            lacks = "this schema has no name" if schema else "the request names no schema id or text"
            raise Refused(
                f"the {self._side} subject comes from the record's name ({strategy}), but {lacks}; "
                "name the subject in the request"
            )
        return name if strategy == "record_name" else f"{self._topic}-{name}"

    def _unknown(self, problem: str, advice: str = "") -> Refused:
        advice = advice or f"GET /producers/{self._topic} shows the topic's schemas"
        if self._cache.registry is None:
            problem += " in the schema folder, and no registry is configured (--registry)"
        return Refused(f"{self._side} schema: {problem}; {advice}", Cause.UNKNOWN_SCHEMA)

    def _setting(self, name: str) -> str:
        return f"topics.{self._topic}.{name}"
