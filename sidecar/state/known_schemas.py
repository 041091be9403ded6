"""The last answers about spooled topics' schemas, for a start while the broker that keeps them is down."""

import sqlite3
from contextlib import suppress
from hashlib import sha256

import msgspec
from cachetools import LRUCache

from sidecar.config import Settings
from sidecar.core import Registry, Schema, SchemaRef, Side
from sidecar.errors import Unavailable
from sidecar.state.database import DISK_ERRORS, Database, scalar
from sidecar.state.keys import pack

_unpack = msgspec.msgpack.Decoder(Schema | None).decode


class KnownSchemas:
    def __init__(self, registry: Registry, database: Database, settings: Settings) -> None:
        self._registry = registry
        self._database = database
        self._settings = settings
        self._given: LRUCache[int, int] = LRUCache(10_000)  # the hashes of each ref and its last answer

    def subject(self, topic: str, side: Side) -> str | None:
        return self._registry.subject(topic, side)

    async def fetch(self, ref: SchemaRef) -> Schema | None:
        if not self._settings.topic(ref.subject or "").spool:
            return await self._registry.fetch(ref)
        try:
            schema = await self._registry.fetch(ref)
        except Unavailable:
            # Once the cache has an answer, it knows best how to go on with it through an outage.
            if hash(ref) in self._given or not (stored := await self._read(ref)):
                raise
            schema = _unpack(stored)
        else:
            if self._given.get(hash(ref)) != hash(schema):
                with suppress(*DISK_ERRORS):
                    await self._database.query(_store, ref, schema)
        self._given[hash(ref)] = hash(schema)
        return schema

    async def register(self, ref: SchemaRef) -> Schema:
        return await self._registry.register(ref)

    async def close(self) -> None:
        await self._registry.close()

    async def _read(self, ref: SchemaRef) -> bytes | None:
        with suppress(*DISK_ERRORS):
            query = "SELECT answer FROM schemas WHERE ref = ?"
            stored: bytes | None = await self._database.query(scalar, query, _name(ref))
            return stored
        return None


def _name(ref: SchemaRef) -> bytes:
    return sha256(pack((ref.subject, ref.version, ref.format, ref.text))).digest()


def _store(db: sqlite3.Connection, ref: SchemaRef, schema: Schema | None) -> None:
    if schema is None and ref.pinned:  # anyone can make one up
        db.execute("DELETE FROM schemas WHERE ref = ?", [_name(ref)])
    else:
        db.execute("INSERT OR REPLACE INTO schemas VALUES (?, ?)", (_name(ref), pack(schema)))
