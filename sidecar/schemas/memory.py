"""The one place where schemas, and all that is made from them, are kept between requests."""

import gc
import sys
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any, TypeVar

from sidecar.config import Limits
from sidecar.core import Schema

T = TypeVar("T")

ENTRY_BYTES = 1536  # a key, a lookup's state and its timer
_ENTRIES_PER_SCHEMA = 5  # as the latest, by id, by version, by text, and compiled
_GARBAGE_SHARE = 8  # one part in this many is left for what is evicted but not yet freed
_DEFAULTS = Limits()


class SchemaMemory:
    """Evicts the least recently used.

    Any caller can make up schema texts, ids and subjects without end. Such `unregistered` entries take at
    most half of the room, so that they cannot push out the schemas that others depend on.
    """

    def __init__(self, max_schemas: int = _DEFAULTS.max_cached_schemas) -> None:
        self.max_bytes = _DEFAULTS.schema_memory_bytes
        self.held_bytes = 0
        self._max_entries = _ENTRIES_PER_SCHEMA * max_schemas
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._unregistered: OrderedDict[Hashable, None] = OrderedDict()
        self._unregistered_bytes = 0
        self._garbage_bytes = 0

    def room(self, *, unregistered: bool = False) -> int:
        room = self.max_bytes - self.max_bytes // _GARBAGE_SHARE
        return room // 2 if unregistered else room

    def get(self, key: Hashable, *, registered: bool = False) -> Any:
        """`registered` says that the entry has turned out to be so."""
        if (entry := self._entries.get(key)) is None:
            return None
        self._entries.move_to_end(key)
        if key in self._unregistered:
            self._unregistered.move_to_end(key)
            if registered:
                self.put(key, entry[0], entry[1] - ENTRY_BYTES)
        return entry[0]

    def put(self, key: Hashable, value: object, size: int, *, unregistered: bool = False) -> None:
        self._remove(key)
        size += ENTRY_BYTES
        self._entries[key] = value, size
        self.held_bytes += size
        if unregistered:
            self._unregistered[key] = None
            self._unregistered_bytes += size
        while (
            self._unregistered_bytes > self.room(unregistered=True)
            or 2 * len(self._unregistered) > self._max_entries
        ):
            self.evict(next(iter(self._unregistered)))
        while self.held_bytes > self.room() or len(self._entries) > self._max_entries:
            self.evict(next(iter(self._entries)))

    def all(self, kind: type[T]) -> list[T]:
        return [value for value, _ in self._entries.values() if isinstance(value, kind)]

    def forget(self, kind: type = object) -> None:
        for key in [key for key, (value, _) in self._entries.items() if isinstance(value, kind)]:
            self.evict(key)

    def evict(self, key: Hashable) -> None:
        self._garbage_bytes += self._remove(key)
        if self._garbage_bytes > self.max_bytes // _GARBAGE_SHARE:
            # Generated code refers to itself, and is too few objects for the collector to come by itself.
            self._garbage_bytes = 0
            gc.collect()

    def _remove(self, key: Hashable) -> int:
        _, size = self._entries.pop(key, (None, 0))
        self.held_bytes -= size
        if key in self._unregistered:
            del self._unregistered[key]
            self._unregistered_bytes -= size
        return size


def texts_of(schema: Schema) -> list[str]:
    return [schema.text, *(to.text for _, to in schema.dependencies())]


def text_bytes(schema: Schema | None) -> int:
    return sum(map(sys.getsizeof, texts_of(schema))) if schema else 0
