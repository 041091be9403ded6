"""Finding and compiling the schema that a prefix names, once for each."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from time import monotonic
from uuid import UUID

from cachetools import LRUCache, TTLCache

from sidecar import codec, framing
from sidecar.config import RegistrySettings
from sidecar.core import Format, Schema
from sidecar.decoder.decoded import Decoded
from sidecar.errors import BadSchema, Refused, Unavailable
from sidecar.schemas.folder import SchemaFolder, file_name

FAILURE_MAX_AGE = 5.0  # seconds before a schema that could not be had is looked for again
ID_MAX_AGE = 60.0  # seconds before the registry is asked whether an id still means the same
_CACHE_BYTES = 32 * 1024 * 1024  # of schema text
_ENTRY_BYTES = 4096

_Compiled = Callable[[bytes], tuple[str | None, object]]  # gives a Protobuf message's name, and the value


class Reader:
    """Reads the payloads of one schema."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.checked_at = monotonic()
        self._compiled: dict[tuple[int, ...], _Compiled] = {}
        self._broken: str | None = None

    def read(self, framed: framing.Framed, decoded: Decoded) -> None:
        decoded.schema, decoded.format = self.schema, self.schema.format
        payload, confluent = framed.payload, framed.id is not None or framed.guid is not None
        indexes: tuple[int, ...] = ()
        if confluent and self.schema.format is Format.PROTOBUF:
            if framed.indexes is None:
                indexes, payload = framing.split_message_indexes(payload)
            else:
                indexes, _ = framing.split_message_indexes(framed.indexes)
        if indexes not in self._compiled:
            self._compiled[indexes] = self._compile(indexes, confluent)
        decoded.message, decoded.data = self._compiled[indexes](payload)

    def _compile(self, indexes: tuple[int, ...], confluent: bool) -> _Compiled:
        schema = self.schema
        if self._broken is not None:
            raise BadSchema(self._broken)
        try:
            if schema.format is Format.AVRO:
                from sidecar.codec import avro

                return _unnamed(avro.compile_decoder(schema, bare_bytes=confluent))
            if schema.format not in (Format.PROTOBUF, Format.PROTOBUF_NATIVE):
                return _unnamed(codec.for_format(schema.format).compile_decoder(schema, indexes))
            from sidecar.codec import protobuf

            self._messages = protobuf.messages_of(schema)  # held, so that other indexes need no protoc
        except BadSchema as error:
            self._broken = error.message
            raise
        return protobuf.compile_naming_decoder(schema, indexes)


def _unnamed(decode: Callable[[bytes], object]) -> _Compiled:
    return lambda payload: (None, decode(payload))


class Readers:
    """Raises ValueError or Refused for a schema that cannot be had, and Unavailable in an outage."""

    def __init__(self, registry: RegistrySettings, folder: SchemaFolder) -> None:
        self._client = None
        self._folder = folder
        self._found: LRUCache[Hashable, tuple[Reader, int]] = LRUCache(_CACHE_BYTES, _cost)
        self._failed: TTLCache[Hashable, tuple[tuple[bool, str], int]] = TTLCache(
            _CACHE_BYTES, FAILURE_MAX_AGE, getsizeof=_cost
        )
        if registry.url:
            from sidecar.schemas.registry import RegistryClient

            self._client = RegistryClient(registry, patience=registry.timeout)

    def of(self, schema: Schema) -> Reader:
        return self._once(schema, lambda: schema)

    def named_by(self, framed: framing.Framed, subject: str | None) -> Reader:
        fingerprint, gzipped = framed.fingerprint, framed.gzipped
        if framed.id is not None:
            return self._by_id(framed.id, subject)
        if (guid := framed.guid) is not None:
            return self._once(guid, lambda: self._find_guid(str(UUID(bytes=guid))))
        if gzipped is None:
            return self._once(fingerprint, lambda: self._from_folder(fingerprint))
        # Fingerprints ignore logical types, so only the header itself tells two embedded schemas apart.
        return self._once((fingerprint, gzipped), lambda: _inflated(fingerprint, gzipped), len(gzipped))

    def _by_id(self, id: int, subject: str | None) -> Reader:
        reader = self._once((id, subject), lambda: self._find_id(id, subject))
        if monotonic() - reader.checked_at > ID_MAX_AGE:
            with suppress(ValueError, Refused, Unavailable):  # the schema that we have is still the best
                if (schema := self._find_id(id, subject)) != reader.schema:
                    reader = Reader(schema)
                    self._found[id, subject] = reader, len(schema.text)
            reader.checked_at = monotonic()
        return reader

    def _once(self, key: Hashable, find: Callable[[], Schema], key_bytes: int = 0) -> Reader:
        if found := self._found.get(key):
            return found[0]
        if failed := self._failed.get(key):
            outage, message = failed[0]
            raise Unavailable(message) if outage else ValueError(message)
        try:
            reader = Reader(find())
        except (ValueError, Refused, Unavailable) as error:
            self._failed[key] = (isinstance(error, Unavailable), str(error)), key_bytes
            raise
        self._found[key] = reader, key_bytes + len(reader.schema.text)
        return reader

    def _find_id(self, id: int, subject: str | None) -> Schema:
        if schema := self._folder.find_id(id, subject):
            return schema
        if self._client is None:
            # With no registry to tell contexts apart, a folder that has the id only once can mean no other.
            if len(holders := {each.text: each for each in self._folder if each.id == id}) == 1:
                return holders.popitem()[1]
            raise ValueError(f"schema id {id} needs a registry, or a schema folder that has this id")
        # Registries' ids are signed 32-bit numbers.
        if id >= 2**31 or (schema := self._ask(self._client.read_id(id, subject))) is None:
            raise ValueError(f"the registry has no schema with id {id}")
        return schema

    def _find_guid(self, guid: str) -> Schema:
        if self._client is None:
            raise ValueError(f"the schema GUID {guid} needs a registry")
        if (schema := self._ask(self._client.read_guid(guid))) is None:
            raise ValueError(f"the registry has no schema with the GUID {guid}")
        return schema

    def _ask(self, question: Awaitable[Schema | None]) -> Schema | None:
        async def ask() -> Schema | None:
            assert self._client is not None
            try:
                return await question
            finally:
                await self._client.disconnect()

        with ThreadPoolExecutor(1) as thread:  # the caller's thread may already be running an event loop
            return thread.submit(asyncio.run, ask()).result()

    def _from_folder(self, fingerprint: bytes) -> Schema:
        from sidecar.codec import avro

        schemas = self._by_fingerprint.get(fingerprint)
        if schemas is None:
            raise ValueError(
                f"the fingerprint {fingerprint.hex()} needs a schema folder that has its schema, "
                "or the record's headers if it was embedded"
            )
        if len(set(map(avro.meaning, schemas))) > 1:
            raise ValueError(
                f"{' and '.join(map(file_name, schemas))} share the fingerprint {fingerprint.hex()} but "
                "differ in logical types; keep only the one that the writer used"
            )
        return schemas[0]

    @cached_property
    def _by_fingerprint(self) -> dict[bytes, list[Schema]]:
        from sidecar.codec import avro

        found: dict[bytes, list[Schema]] = {}
        for schema in self._folder:
            if schema.format is Format.AVRO:
                try:
                    found.setdefault(avro.fingerprint(schema), []).append(schema)
                except BadSchema as error:
                    raise BadSchema(f"{file_name(schema)} in the schema folder: {error.message}") from None
        return found


def _cost(entry: tuple[object, int]) -> int:
    return min(_CACHE_BYTES, _ENTRY_BYTES + entry[1])


def _inflated(fingerprint: bytes, embedded: bytes) -> Schema:
    from sidecar.codec import avro

    schema = Schema(Format.AVRO, framing.read_embedded_schema(embedded))
    if (its_own := avro.fingerprint(schema)) != fingerprint:
        raise ValueError(
            f"the embedded schema has the fingerprint {its_own.hex()}, but the record has {fingerprint.hex()}"
        )
    return schema
