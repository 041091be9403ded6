"""The cache in front of the registry and the schema folder. Whatever is in use follows the registry."""

import logging
import sys
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Protocol, runtime_checkable

from sidecar import metrics
from sidecar.core import Registry, Schema, SchemaRef, Side
from sidecar.schemas.agreement import drop_if_contradicted
from sidecar.schemas.folder import SchemaFolder
from sidecar.schemas.lookup import Lookup, Timing
from sidecar.schemas.memory import SchemaMemory, text_bytes
from sidecar.schemas.subjects import SubjectDenied, context_of
from sidecar.tasks import SingleFlight

log = logging.getLogger(__name__)

pins_changed = metrics.counter("schema_pins_changed", "Pins in the cache that the registry changed or lost.")


@runtime_checkable
class CachingRegistry(Protocol):
    """A registry client that keeps answers of its own, which must fit in the same memory."""

    memory: SchemaMemory

    def forget(self) -> None: ...


class _FileCheck(Lookup):
    """Asks whether the registry still agrees with a file of the folder."""


class SchemaCache:
    def __init__(
        self,
        registry: Registry | None,
        folder: SchemaFolder,
        max_schemas: int = 1000,
        timing: Timing | None = None,
    ) -> None:
        self.registry = registry
        self.folder = folder
        self.memory = SchemaMemory(max_schemas)
        self.on_change: Callable[[], None] = lambda: None  # for whoever keeps choices made from our answers
        self.has_key_format: Callable[[str], bool] = lambda topic: False
        self._timing = timing or Timing()
        self._registrations: SingleFlight[Schema] = SingleFlight()
        if isinstance(registry, CachingRegistry):
            registry.memory = self.memory

    def subject(self, topic: str, side: Side) -> str | None:
        return self.registry.subject(topic, side) if self.registry else f"{topic}-{side}"

    async def pinned(
        self, ref: SchemaRef, *, usable: Callable[[Schema], bool] = bool, register: bool = False
    ) -> Schema | None:
        """By id, version or text. A file that is not `usable` gives way to the registry's copy."""
        in_folder = self.folder.find(ref)
        if self.registry is None:
            return in_folder
        if in_folder and usable(in_folder):
            if await self._confirmed(in_folder):
                return in_folder
            in_folder = None
        lookup = self._lookup(ref)
        await lookup.within(self._timing.pin_max_age, has_stand_in=False)
        if lookup.schema is None and register:
            return await self._registrations.run(ref, partial(self._register, self.registry, lookup))
        return lookup.schema or in_folder

    def holds(self, ref: SchemaRef) -> bool:
        """Whether the registry had it when last asked."""
        lookup: Lookup | None = self.memory.get(ref)
        return lookup is not None and lookup.schema is not None

    async def latest(self, topic: str, subject: str, max_age: float) -> Schema | None:
        """With a max_age of 0, as of this call."""
        ref = SchemaRef(subject=subject)
        if self.registry is None:
            return self.folder.find(ref)
        own_subjects = self.subject(topic, "key"), self.subject(topic, "value")
        is_own = subject in own_subjects
        # A topic that says how its plain keys are written needs no right to its key subject.
        optional = subject == own_subjects[0] and self.has_key_format(topic)
        lookup = self._lookup(ref, made_up=not is_own, optional=optional)
        folder_decides = subject in self.folder or (
            is_own and any(own in self.folder for own in own_subjects)
        )
        try:
            if max_age:
                await lookup.within(max_age, has_stand_in=folder_decides)
            else:
                await lookup.now(has_stand_in=folder_decides)
        except SubjectDenied as error:
            if subject != own_subjects[0]:
                raise
            remedy = f"{error.remedy}, or if keys have no schema, set topics.{topic}.key_format"
            raise error.but(remedy=remedy) from None
        if lookup.seen and lookup.schema:
            return lookup.schema
        in_folder = self.folder.find(ref)
        return in_folder if in_folder and (lookup.failure or await self._confirmed(in_folder)) else None

    def contents(self) -> dict[str, list[dict[str, object]]]:
        def row(schema: Schema) -> dict[str, object]:
            return {name: getattr(schema, name) for name in ("subject", "version", "id", "format")}

        seen = [each for each in self.memory.all(Lookup) if each.seen and not isinstance(each, _FileCheck)]
        pinned = {each.schema: None for each in seen if each.schema and each.ref.pinned}
        return {
            "pinned": list(map(row, pinned)),
            "latest": [
                (row(each.schema) if each.schema else {"subject": each.ref.subject, "missing": True})
                | {"ageSeconds": round(monotonic() - each.checked_at, 3)}
                for each in seen
                if not each.ref.pinned
            ],
            "folder": list(map(row, self.folder)),
        }

    def _lookup(self, ref: SchemaRef, *, made_up: bool = True, optional: bool = False) -> Lookup:
        """A ref counts as made up by its sender until the registry is found to have it."""
        lookup: Lookup | None = self.memory.get(ref)
        if lookup is None:
            lookup = Lookup(ref, self._fetch_optional if optional else self._fetch, self._timing)
            self.memory.put(ref, lookup, _ref_bytes(ref), unregistered=made_up)
        return lookup

    async def _confirmed(self, schema: Schema) -> bool:
        async def check(_: Lookup) -> Schema | None:
            assert self.registry is not None
            if await drop_if_contradicted(schema, self.folder, self.registry):
                self._expire_all()
                return None
            return schema

        if (lookup := self.memory.get(schema)) is None:
            lookup = _FileCheck(
                SchemaRef(subject=schema.subject, version=schema.version), check, self._timing
            )
            self.memory.put(schema, lookup, 0)
        await lookup.within(self._timing.pin_max_age, has_stand_in=True)
        return self.folder.holds(schema)

    async def _fetch(self, lookup: Lookup) -> Schema | None:
        assert self.registry is not None
        ref, known, started = lookup.ref, lookup.schema, monotonic()
        # An id or a text takes several calls to find, and its version only one to confirm.
        if known and ref.subject and ref.pinned and ref.version is None:
            by_version = SchemaRef(subject=ref.subject, version=known.version)
            if await self.registry.fetch(by_version) == known:
                return self._note(lookup, known, started)
        return self._note(lookup, await self.registry.fetch(ref), started)

    async def _fetch_optional(self, lookup: Lookup) -> Schema | None:
        try:
            return await self._fetch(lookup)
        except SubjectDenied:
            if lookup.schema is not None:  # keys must not change their encoding because a right was withdrawn
                raise
            return None

    async def _register(self, registry: Registry, lookup: Lookup) -> Schema:
        started = monotonic()
        schema = await registry.fetch(lookup.ref) or await registry.register(lookup.ref)
        lookup.learn(self._note(lookup, schema, started), monotonic())
        return schema

    def _note(self, lookup: Lookup, schema: Schema | None, as_of: float) -> Schema | None:
        """Takes in all that an answer shows. Gives the copy to keep."""
        if schema == lookup.schema:
            schema = lookup.schema
        else:
            self._compare(lookup, schema)
            if schema:
                self.memory.put(lookup.ref, lookup, _ref_bytes(lookup.ref) + text_bytes(schema))
        if schema:
            # However it was found, it now answers to its id and its version too.
            subject = schema.subject
            version = schema.version if subject else None
            for pin in SchemaRef(subject=subject, id=schema.id), SchemaRef(subject=subject, version=version):
                if pin.pinned and pin != lookup.ref:
                    other = self._lookup(pin, made_up=False)
                    if other.schema != schema:
                        self.memory.put(pin, other, text_bytes(schema))
                    other.learn(schema, as_of)
        return schema

    def _compare(self, lookup: Lookup, new: Schema | None) -> None:
        """A registry that was wiped and refilled gives old ids and versions to other schemas."""
        latest_of = "" if lookup.ref.pinned else lookup.ref.subject
        disproved = []
        for other in self.memory.all(Lookup):
            if (old := other.schema) is None or (new and _same_meaning(old, new)):
                continue
            if (new and _same_name(old, new)) or (other is lookup and lookup.ref.pinned):
                if isinstance(other, _FileCheck):  # a file may only be spelled differently
                    other.expire()
                elif other.seen:
                    disproved.append(other)
            elif old.subject == latest_of and (new is None or (old.version or 0) > (new.version or 0)):
                other.expire()  # a version past the latest has been deleted
        for old in {each.schema for each in disproved if each.schema}:
            pins_changed[()] += 1
            log.warning(
                "the registry has changed or lost a schema that was in use; records now follow the registry",
                extra={"fields": {"subject": old.subject, "version": old.version, "id": old.id}},
            )
        for each in disproved:
            each.expire(disproved=True)
        if disproved:
            self._expire_all()

    def _expire_all(self) -> None:
        for lookup in self.memory.all(Lookup):
            lookup.expire()
        if isinstance(self.registry, CachingRegistry):
            self.registry.forget()
        self.on_change()


def _same_name(one: Schema, other: Schema) -> bool:
    if one.id is not None and one.id == other.id:
        return context_of(one.subject) == context_of(other.subject)
    return one.subject is not None and (one.subject, one.version) == (other.subject, other.version)


def _same_meaning(one: Schema, other: Schema) -> bool:
    return (one.id, one.text, one.references) == (other.id, other.text, other.references)


def _ref_bytes(ref: SchemaRef) -> int:
    return sys.getsizeof(ref.text) + sys.getsizeof(ref.subject)
