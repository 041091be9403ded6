"""A request's choice of schema, turned into a codec and the bytes that frame its output."""

import asyncio

from msgspec import Struct

from sidecar import framing
from sidecar.codec import schemaless
from sidecar.config import Settings
from sidecar.core import SCHEMALESS, BytesEncoding, Codec, Format, Rules, Schema, SchemaRef, Side
from sidecar.errors import Cause, Refused, quote
from sidecar.schemas.cache import SchemaCache
from sidecar.serializers.choice import Chooser
from sidecar.serializers.compiled import Compiler

RECENT_FOR = 0.1  # seconds that a choice is reused without asking the cache

# The topic, the side, what was asked for, and the request's and the dialect's bytes encodings.
Question = tuple[str, Side, SchemaRef, BytesEncoding | None, BytesEncoding | None]


class Writer(Struct, gc=False):
    codec: Codec
    prefix: bytes = b""
    schema: Schema | None = None
    header: tuple[str, bytes] | None = None  # goes on every record that uses this writer
    aged: bool = False  # a newer schema may have been registered since
    unregistered: bool = False  # good only for trying records, until chosen again with `register`


class Writers:
    def __init__(self, settings: Settings, cache: SchemaCache, chooser: type[Chooser] = Chooser) -> None:
        self.recent: dict[Question, Writer] = {}
        self._settings = settings
        self._cache = cache
        self._compiler = Compiler(cache.folder, settings.limits.max_cached_schemas)
        self._chooser = chooser
        cache.on_change = self.recent.clear

    async def choose(self, question: Question, *, fresh: bool = False, register: bool = False) -> Writer:
        topic, side, ref, requested_encoding, default_encoding = question
        settings = self._settings.topic(topic)
        rules = Rules(
            bytes_encoding=requested_encoding or settings.bytes_encoding or default_encoding,
            ignore_unknown_fields=settings.unknown_fields == "ignore",
            check_times=settings.check_times,
            check_formats=settings.check_formats,
            null_is_empty=settings.null_collections == "empty",
            max_encoded_bytes=self._settings.limits.max_encoded_bytes,
            message=ref.message,
            key=side == "key",
        )
        chooser = self._chooser(self._cache, self._compiler, self._settings, topic, side, rules)
        choice = await chooser.choose(ref, fresh=fresh, register=register)
        format = choice.format if isinstance(choice, Schema) else choice
        if ref.message is not None and format not in (Format.PROTOBUF, Format.PROTOBUF_NATIVE):
            raise Refused(f"{side}Message picks a Protobuf message, but the {side} is not Protobuf")
        if not isinstance(choice, Schema):
            writer = Writer(schemaless.codec_for(choice, side))
        elif choice.format in SCHEMALESS:
            writer = Writer(schemaless.codec_for(choice.format, side), schema=choice)
        else:
            writer = Writer(await self._compiler.codec(choice, rules), schema=choice)
            if chooser.framed and not chooser.unregistered:
                await self._frame(writer, choice, topic, side)
        writer.aged = bool(chooser.max_age)
        writer.unregistered = chooser.unregistered
        self.recent.pop(question, None)
        if not writer.unregistered and (chooser.max_age is None or chooser.max_age >= RECENT_FOR):
            if not self.recent:
                asyncio.get_running_loop().call_later(RECENT_FOR, self.recent.clear)
            self.recent[question] = writer
        return writer

    def flush(self) -> None:
        self._cache.memory.forget()
        self._compiler.flush()
        self.recent.clear()

    async def _frame(self, writer: Writer, schema: Schema, topic: str, side: Side) -> None:
        wanted = self._settings.topic(topic).framing
        setting = f"topics.{topic}.framing is {wanted}"
        if schema.format is Format.AVRO and wanted != "confluent":
            single_object = await self._compiler.single_object(schema)
            in_folder = await self._compiler.in_folder(schema)
            if wanted == "fingerprint" and not in_folder:
                raise Refused(
                    f"{side} schema: {setting}, so readers need this schema in the schema folder, "
                    "which lacks it; "
                    "add it there, or set the framing to auto",
                    Cause.UNKNOWN_SCHEMA,
                )
            by_fingerprint = in_folder and wanted != "embedded"
            if by_fingerprint or wanted == "embedded" or schema.id is None:
                writer.prefix = single_object.prefix
                writer.header = (
                    None if by_fingerprint else (framing.SCHEMA_HEADERS[side], single_object.embedded)
                )
                return
        elif wanted in ("fingerprint", "embedded"):
            raise Refused(f"{side} schema: {setting}, which is for Avro only, but this is {schema.format}")
        if schema.id is None:
            raise Refused(
                f"{side} schema: Confluent framing needs an id, and version {schema.version} of "
                f"{quote(schema.subject or '')} is only in the schema folder, without one; register it, put "
                f"the id in its file name (.id13.avsc), or set topics.{topic}.framing to fingerprint",
                Cause.UNKNOWN_SCHEMA,
            )
        writer.prefix = framing.confluent_prefix(schema.id, writer.codec.message_indexes)
