"""The cache in front of the registry and the schema folder."""

from functools import partial
from time import monotonic

from cachetools import LRUCache, TTLCache

from sidecar import metrics
from sidecar.core import Registry, Schema, SchemaRef, Side
from sidecar.schemas.folder import SchemaFolder
from sidecar.schemas.latest import RECHECK_INTERVAL, Latest
from sidecar.tasks import SingleFlight

BYTES_PER_SLOT = 16 * 1024  # a larger schema takes the room of several


class SchemaCache:
    def __init__(self, registry: Registry | None, folder: SchemaFolder, max_schemas: int = 1000) -> None:
        self.registry = registry
        self.folder = folder
        self._pinned: LRUCache[SchemaRef, tuple[Schema, int]] = LRUCache(
            3 * max_schemas, lambda entry: min(max_schemas, entry[1] // BYTES_PER_SLOT + 1)
        )
        self._unknown_texts: TTLCache[SchemaRef, bool] = TTLCache(16, RECHECK_INTERVAL)
        self._latest: LRUCache[str, Latest] = LRUCache(max_schemas)
        self._fetches: SingleFlight[Schema | None] = SingleFlight()

    def subject(self, topic: str, side: Side) -> str | None:
        return self.registry.subject(topic, side) if self.registry else f"{topic}-{side}"

    async def pinned(self, ref: SchemaRef, *, need_id: bool = False, register: bool = False) -> Schema | None:
        """By id, version or text: fetched once, then never again."""
        known = self.folder.find(ref)
        if self.registry is None or (known and (known.id is not None or not need_id)):
            return known
        metrics.cache_lookups["hit" if ref in self._pinned else "miss",] += 1
        if ref in self._pinned:
            return self._pinned[ref][0]
        if ref in self._unknown_texts and not register:
            return known
        return (
            await self._fetches.run((ref, register), partial(self._fetch, self.registry, ref, register))
            or known
        )

    async def latest(self, topic: str, subject: str, max_age: float) -> Schema | None:
        """With a max_age of 0, as of this call."""
        in_folder = self.folder.find(SchemaRef(subject=subject))
        if self.registry is None:
            return in_folder
        if subject not in self._latest:
            self._latest[subject] = Latest(
                subject, partial(self._fetch, self.registry, SchemaRef(subject=subject))
            )
        latest = self._latest[subject]
        own_subjects = self.subject(topic, "key"), self.subject(topic, "value")
        folder_decides = in_folder is not None or (
            subject in own_subjects and any(own in self.folder for own in own_subjects)
        )
        if max_age:
            await latest.within(max_age, has_stand_in=folder_decides)
        else:
            await latest.now(has_stand_in=folder_decides)
        return latest.schema or in_folder

    def contents(self) -> dict[str, list[dict[str, object]]]:
        def row(schema: Schema) -> dict[str, object]:
            return {
                "subject": schema.subject,
                "version": schema.version,
                "id": schema.id,
                "format": schema.format,
            }

        return {
            "pinned": [row(schema) for schema in {schema: None for schema, _ in list(self._pinned.values())}],
            "latest": [
                (row(latest.schema) if latest.schema else {"subject": subject, "missing": True})
                | {"ageSeconds": round(monotonic() - latest.checked_at, 3)}
                for subject, latest in list(self._latest.items())
                if latest.seen
            ],
            "folder": [row(schema) for schema in self.folder],
        }

    def flush(self) -> None:
        self._pinned.clear()
        self._unknown_texts.clear()
        self._latest.clear()

    async def _fetch(self, registry: Registry, ref: SchemaRef, register: bool = False) -> Schema | None:
        schema = await registry.fetch(ref)
        if schema is None and register:
            schema = await registry.register(ref)
        if schema is None:
            if ref.text is not None:
                self._unknown_texts[ref] = True  # a search by text is many calls
            return None
        # However it was found, it now answers to its id and its version too.
        subject, id, version = schema.subject, schema.id, schema.version
        for pin in (ref, SchemaRef(subject=subject, id=id), SchemaRef(subject=subject, version=version)):
            if pin.pinned:
                self._pinned[pin] = schema, len(schema.text) + len(pin.text or "")
        return schema
