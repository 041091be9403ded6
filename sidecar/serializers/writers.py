"""A request's choice of schema, turned into a codec and the bytes that frame its output."""

import asyncio

from msgspec import Struct
from msgspec.structs import replace

from sidecar.codec import schemaless
from sidecar.config import Settings
from sidecar.core import SCHEMALESS, BytesEncoding, Codec, Format, Rules, Schema, SchemaRef, Side
from sidecar.errors import Refused
from sidecar.schemas.cache import SchemaCache
from sidecar.serializers.choice import Chooser
from sidecar.serializers.compiled import Compiler
from sidecar.serializers.ready import ready_codec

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
        self._compiler = Compiler(cache.folder, cache.memory)
        self._chooser = chooser
        cache.on_change = self.recent.clear
        cache.has_key_format = lambda topic: settings.topic(topic).key_format is not None
        cache.memory.max_bytes = settings.limits.schema_memory_bytes

    @property
    def held_bytes(self) -> int:
        """An estimate for all cached and compiled schemas, which stays under limits.schema_memory_bytes."""
        return self._cache.memory.held_bytes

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
        compiler = self._compiler.for_topic(topic)
        chooser = self._chooser(self._cache, compiler, self._settings, topic, side, rules)
        choice = await chooser.choose(
            replace(ref, raw=False) if ref.raw else ref, fresh=fresh, register=register
        )
        format = choice.format if isinstance(choice, Schema) else choice
        if ref.message is not None and format not in (Format.PROTOBUF, Format.PROTOBUF_NATIVE):
            raise Refused(f"the request names a Protobuf message for the {side}, which is not Protobuf")
        schema = choice if isinstance(choice, Schema) else None
        if ref.raw:
            codec = await ready_codec(compiler, choice, ref, rules, self._settings.limits.max_elements)
        elif schema is None or format in SCHEMALESS:
            codec = schemaless.codec_for(format, side)
        else:
            codec = await compiler.codec(schema, rules)
        writer = Writer(codec, schema=schema)
        if schema and format not in SCHEMALESS and chooser.framed and not chooser.unregistered:
            avro = await chooser.single_object(schema)
            writer.codec, writer.prefix, writer.header = chooser.framing.write(schema, codec, avro, side)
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
        self.recent.clear()
