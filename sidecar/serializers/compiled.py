"""What is worked out once per schema, off the event loop."""

import asyncio
import gzip
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

from cachetools import LRUCache

from sidecar import codec
from sidecar.core import Codec, Format, Rules, Schema
from sidecar.errors import ConfigError
from sidecar.framing import SingleObject
from sidecar.schemas.folder import SchemaFolder, file_name
from sidecar.tasks import SingleFlight

T = TypeVar("T")

BYTES_PER_SLOT = 16 * 1024  # a larger schema takes the room of several


class Compiler:
    def __init__(self, folder: SchemaFolder, max_schemas: int = 1000) -> None:
        self._folder = folder
        self._meanings = folder_meanings(folder)
        self._compiled: LRUCache[Hashable, tuple[Any, int]] = LRUCache(
            max_schemas, lambda entry: min(max_schemas, entry[1] // BYTES_PER_SLOT + 1)
        )
        self._running: SingleFlight[Any] = SingleFlight()
        # Threads of its own, so that a flood of new schemas cannot hold up broker and DNS look-ups.
        self._threads = ThreadPoolExecutor(2, "compile")

    async def codec(self, schema: Schema, rules: Rules) -> Codec:
        return await self._once(
            schema, rules, lambda: codec.for_format(schema.format).compile_codec(schema, rules)
        )

    async def single_object(self, schema: Schema) -> SingleObject:
        def work() -> tuple[bytes, bytes, list[Schema]]:
            from sidecar.codec import avro

            fingerprint, text = avro.fingerprint(schema), avro.standalone_text(schema)
            files = self._meanings.get((fingerprint, avro.meaning(schema)), [])
            return fingerprint, gzip.compress(text.encode(), mtime=0), files

        fingerprint, gzipped, files = await self._once(schema, SingleObject, work)
        return SingleObject(fingerprint, gzipped, any(map(self._folder.holds, files)))

    def flush(self) -> None:
        self._compiled.clear()

    async def _once(self, schema: Schema, kind: Hashable, work: Callable[[], T]) -> T:
        key = schema.format, schema.text, schema.references, kind

        async def run() -> T:
            result = await asyncio.get_running_loop().run_in_executor(self._threads, work)
            self._compiled[key] = result, len(schema.text)
            return result

        return cast(T, self._compiled[key][0] if key in self._compiled else await self._running.run(key, run))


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
