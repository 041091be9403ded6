"""Which schema, if any, a request's keys or values are written with."""

from functools import partial

from msgspec.structs import replace

from sidecar.config import Settings, TopicSettings
from sidecar.core import SCHEMALESS, Format, Rules, Schema, SchemaRef, Side
from sidecar.errors import Cause, Option, Refused, Unavailable, quote
from sidecar.framing import FRAMINGS, SingleObject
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
        self.framing = FRAMINGS[self._settings.framing]
        configured = self._settings.key_format if side == "key" else self._settings.value_format
        self._configured = Format(configured.upper()) if configured else None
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
                return self._configured
            raise Refused(f"this broker keeps no {self._side} schemas", remedy="send it as a string")
        if ref.text is not None:
            return await self._by_text(ref, ref.text, register)
        version = (
            self._settings.key_schema_version if self._side == "key" else self._settings.value_schema_version
        )
        if version is not None and not ref.pinned and ref.subject in (None, self._own_subject):
            try:
                return await self._pinned(replace(ref, version=version))
            except Refused as error:
                if error.cause is not Cause.UNKNOWN_SCHEMA:
                    raise
                raise error.but(
                    remedy=f"register it, or correct {self._setting(f'{self._side}_schema_version')}"
                ) from None
        if ref.pinned:
            return await self._pinned(ref)
        return await self._latest(ref, fresh)

    async def single_object(self, schema: Schema) -> SingleObject | None:
        if schema.format is not Format.AVRO and self.framing.avro_only:
            raise Refused(f"{self._setting('framing')} is for Avro only, not for {schema.format}")
        wanted = self.framing.uses_single_object and schema.format is Format.AVRO
        return await self._compiler.single_object(schema) if wanted else None

    def _refuse_contradictions(self, ref: SchemaRef) -> None:
        side = self._side
        if ref.format in SCHEMALESS and (ref.pinned or ref.subject is not None):
            raise Refused(
                f"the {side} format {ref.format} has no schema, but the request names one for the {side}",
                remedy="leave out the format to use the schema, or the schema to send schemaless",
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
            f"topic {quote(self._topic)} {has}, and its readers could not read a schemaless {format} value",
            remedy=f"send the value under the schema, or set {self._setting('allow_schemaless')}: true",
            option=Option.VALUE_ENCODING,
        )

    async def _pinned(self, ref: SchemaRef) -> Schema:
        named = None
        if ref.subject is None and ref.id is not None and self._strategy(ref) != "topic_name":
            named = await self._cache.pinned(SchemaRef(id=ref.id))
            if named is None:
                raise self._unknown(f"there is no schema with id {ref.id}")
        subject = await self._subject(ref, named)
        pin = SchemaRef(subject=subject, id=ref.id, version=ref.version)
        if schema := await self._cache.pinned(pin, usable=self.framing.can_name):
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
        max_age = 0 if fresh else settings.key_latest_max_age if is_key else settings.latest_max_age
        may_be_schemaless = nothing_named and (is_key or self._configured in SCHEMALESS)
        latest = partial(self._cache.latest, self._topic, subject)
        # Having no subject is the usual state of such a topic, so it must not cost a call per request.
        if may_be_schemaless and not is_key and await latest(EXISTENCE_MAX_AGE) is None:
            return self._configured
        self.max_age = max_age
        schema = await latest(max_age)
        if schema and self.framed and not self.framing.can_name(schema):
            # A file of the folder may be standing in, and an outage must not read as the request's fault.
            pin = SchemaRef(subject=subject, version=schema.version)
            schema = await self._cache.pinned(pin, usable=self.framing.can_name)
        if schema or may_be_schemaless:
            return schema or self._configured
        if max_age and (schema := await latest(0)):  # it may just have been registered
            return schema
        problem, remedy = f"subject {quote(subject)} has no schema", "register a schema under it"
        if is_key:
            raise self._unknown(problem, f"{remedy}, and let the sidecar's credentials read it")
        remedy += f", or choose json, string or binary with {self._setting('value_format')}"
        raise self._unknown(problem, remedy, Option.VALUE_FORMAT)

    async def _by_text(self, ref: SchemaRef, text: str, register: bool) -> Schema:
        sent = Schema(ref.format or await self._format_of_text(ref), text)
        if not self._cache.holds(SchemaRef(sent.format, ref.subject or self._own_subject, text=text)):
            await self._compiler.codec(sent, self._rules)  # bad text is refused as such, not as unknown
        if (avro := await self.single_object(sent)) and (avro.in_folder or self.framing.avro_only):
            return sent
        may_embed = self.framing.can_name(sent)
        subject = await self._subject(ref, sent)
        pin = SchemaRef(format=sent.format, subject=subject, text=text)
        register &= self._settings.auto_register
        try:
            schema = await self._cache.pinned(pin, usable=self.framing.can_name, register=register)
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
        if self._configured and self._configured not in SCHEMALESS:
            return self._configured
        if self.framing.uses_single_object:
            return Format.AVRO
        subject = ref.subject or self._own_subject or ""
        for max_age in (EXISTENCE_MAX_AGE, 0):  # ask again before refusing, in case it was just registered
            if latest := await self._cache.latest(self._topic, subject, max_age):
                return latest.format
        option = Option.KEY_FORMAT if self._side == "key" else Option.VALUE_FORMAT
        raise Refused(f"say if the {self._side} schema's text is avro, jsonschema or protobuf", option=option)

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
                f"the {self._side} subject comes from the record's name ({strategy}), but {lacks}",
                remedy="name the subject in the request",
            )
        return name if strategy == "record_name" else f"{self._topic}-{name}"

    def _unknown(self, problem: str, remedy: str = "", option: Option | None = None) -> Refused:
        remedy = remedy or f"GET /producers/{self._topic} shows the topic's schemas"
        if self._cache.registry is None:
            problem += " in the schema folder, and no registry is configured (--registry)"
        return Refused(f"{self._side} schema: {problem}", Cause.UNKNOWN_SCHEMA, remedy=remedy, option=option)

    def _setting(self, name: str) -> str:
        return f"topics.{self._topic}.{name}"
