"""What is worked out once per schema, off the event loop."""

import asyncio
import gzip
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from copy import copy
from functools import partial
from typing import Any, TypeVar, cast

from sidecar import codec
from sidecar.codec.ready import Checked
from sidecar.core import Codec, Format, Rules, Schema
from sidecar.errors import Cause, ConfigError, Refused
from sidecar.framing import SingleObject
from sidecar.schemas.folder import SchemaFolder, file_name
from sidecar.schemas.memory import ENTRY_BYTES, SchemaMemory, text_bytes
from sidecar.serializers.cost import compiled_bytes
from sidecar.serializers.turns import Turns
from sidecar.tasks import SingleFlight

T = TypeVar("T")


class Compiler:
    def __init__(self, folder: SchemaFolder, memory: SchemaMemory) -> None:
        self._folder = folder
        self._meanings = folder_meanings(folder)
        self._memory = memory
        self._running: SingleFlight[Any] = SingleFlight()
        self._turns = Turns()
        self._topic = ""
        # Threads of its own, so that new schemas cannot hold up broker and DNS look-ups. Unregistered texts
        # take turns, and so leave one thread free.
        self._threads = ThreadPoolExecutor(2, "compile")

    def for_topic(self, topic: str) -> "Compiler":
        """The same compiler, with new texts waiting in that topic's queue."""
        view = copy(self)
        view._topic = topic
        return view

    async def codec(self, schema: Schema, rules: Rules) -> Codec:
        return await self._once(
            schema, rules, lambda: codec.for_format(schema.format).compile_codec(schema, rules)
        )

    async def check(self, schema: Schema, rules: Rules, max_elements: int) -> Codec:
        """The codec for payloads that their sender encoded."""
        return await self._once(schema, (Checked, rules), partial(Checked, schema, rules, max_elements))

    async def single_object(self, schema: Schema) -> SingleObject:
        def work() -> tuple[bytes, bytes, list[Schema]]:
            from sidecar.codec import avro

            fingerprint, text = avro.fingerprint(schema), avro.standalone_text(schema)
            files = self._meanings.get((fingerprint, avro.meaning(schema)), [])
            return fingerprint, gzip.compress(text.encode(), mtime=0), files

        fingerprint, gzipped, files = await self._once(schema, SingleObject, work)
        return SingleObject(fingerprint, gzipped, any(map(self._folder.holds, files)))

    async def _once(self, schema: Schema, kind: Hashable, work: Callable[[], T]) -> T:
        key = schema.format, schema.text, schema.references, kind
        unregistered = _is_unregistered(schema)
        if (result := self._memory.get(key, registered=not unregistered)) is None:
            run = partial(
                self._compile, key, schema, work, text_bytes if kind is SingleObject else compiled_bytes
            )
            result = await self._running.run((key, unregistered), run)
        return cast(T, result)

    async def _compile(
        self, key: Hashable, schema: Schema, work: Callable[[], T], cost: Callable[[Schema], int]
    ) -> T:
        memory, unregistered = self._memory, _is_unregistered(schema)
        in_thread = partial(asyncio.get_running_loop().run_in_executor, self._threads)
        room = memory.room(unregistered=unregistered) - ENTRY_BYTES
        async with self._turns.take(self._topic, len(schema.text)) if unregistered else nullcontext():
            if (size := cast(int, await in_thread(partial(cost, schema)))) > room:
                raise Refused(
                    f"once compiled, the schema would take about {size >> 20} MiB, of at most {room >> 20}",
                    Cause.TOO_LARGE,
                    remedy="register it and name it by id, or " * unregistered
                    + "raise limits.max_memory_bytes",
                )
            memory.put(key, None, size, unregistered=unregistered)  # makes the room first
            try:
                result = await in_thread(work)
            except Exception:
                memory.evict(key)
                raise
        memory.put(key, result, size, unregistered=unregistered)
        return result


def _is_unregistered(schema: Schema) -> bool:
    return schema.id is None and schema.version is None


def folder_meanings(folder: SchemaFolder) -> dict[tuple[bytes, str], list[Schema]]:
    """The Avro schemas by fingerprint and meaning. Fingerprints ignore logical types, so they may clash."""
    found: dict[bytes, tuple[str, Schema]] = {}
    files: dict[tuple[bytes, str], list[Schema]] = {}
    for schema in folder:
        if schema.format is Format.AVRO:
            from sidecar.codec import avro

            fingerprint, meaning = avro.fingerprint(schema), avro.meaning(schema)
            files.setdefault((fingerprint, meaning), []).append(schema)
            first_meaning, first = found.setdefault(fingerprint, (meaning, schema))
            if meaning != first_meaning:
                raise ConfigError(
                    f"{file_name(first)} and {file_name(schema)} differ only in logical types, so they "
                    "share a fingerprint and a reader would confuse them; rename a record or a field in one"
                )
    return files
