"""A client of the Confluent registry API, as Confluent's server and Apicurio speak it."""

import asyncio
import re
from collections.abc import Hashable
from random import uniform
from time import monotonic
from typing import Any, cast
from urllib.parse import quote as escape

import msgspec
import orjson

from sidecar.config import RegistrySettings
from sidecar.core import Format, Schema, SchemaRef, Side
from sidecar.errors import BadSchema, Refused, Unavailable, quote
from sidecar.schemas.connection import Connection
from sidecar.schemas.folder import Reference
from sidecar.schemas.memory import SchemaMemory, text_bytes
from sidecar.schemas.subjects import context_of, split_context
from sidecar.schemas.text import digest

MAX_REFERENCE_DEPTH = 32
_VERSIONS_SEARCHED = 20  # for text that the registry did not recognise
_KEPT_FOR = 600.0  # seconds, for what takes many calls to find out
_PAGE_SIZE = 500
_FORMATS = {"AVRO": Format.AVRO, "JSON": Format.JSONSCHEMA, "PROTOBUF": Format.PROTOBUF}
_TYPE_NAMES = {format: name for name, format in _FORMATS.items()}
_GUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)
_CONTEXT_PATH = re.compile(r"/contexts/[^/]+$")


class _Rule(msgspec.Struct, frozen=True):
    name: str = ""
    mode: str | None = None
    disabled: bool | None = None


class _RuleSet(msgspec.Struct, frozen=True, rename="camel"):
    domain_rules: tuple[_Rule, ...] | None = None
    encoding_rules: tuple[_Rule, ...] | None = None


class _Document(msgspec.Struct, frozen=True, rename="camel"):
    schema: str
    schema_type: str | None = None
    references: tuple[Reference, ...] | None = None
    subject: str | None = None  # the real one, which for an alias is not the one asked for
    ts: int | None = None  # when it was registered
    id: int | None = None
    guid: str | None = None
    version: int | None = None
    rule_set: _RuleSet | None = None


class _Use(msgspec.Struct):
    subject: str
    version: int


class _Home(msgspec.Struct):
    context: str


class _Registered(msgspec.Struct):
    id: int


class _Kept(msgspec.Struct):
    answer: Any
    until: float


class RegistryClient:
    def __init__(self, settings: RegistrySettings, *, patience: float = 0) -> None:
        """`patience` is how long a call may wait, in seconds, for a registry that is throttling us."""
        self._default_only = settings.context == "."
        context = (settings.context or "").lstrip(".")
        self._connection = Connection(
            settings, f"/contexts/{_segment('.' + context)}" if context else "", patience
        )
        self._call = self._connection.call
        self.disconnect = self._connection.disconnect
        self._in_context = bool(_CONTEXT_PATH.search(self._connection.servers[0].base))
        self.memory = SchemaMemory()

    def subject(self, topic: str, side: Side) -> str:
        return f"{topic}-{side}"

    async def fetch(self, ref: SchemaRef) -> Schema | None:
        """With no subject, or with only a context for one, an id is taken from any subject there."""
        if ref.subject is None or (ref.id is not None and ref.subject == context_of(ref.subject) != ""):
            document = await self._by_id_alone(ref.id, ref.subject)
        elif ref.id is not None:
            document = await self._by_id(ref.subject, ref.id, ref.version)
        elif ref.text is not None:
            document = await self._by_text(ref.subject, ref)
        else:
            document = await self._by_version(ref.subject, ref.version)
        if document is None:
            return None
        if ref.subject is not None and document.rule_set is not None:
            _refuse_write_rules(ref.subject, document.rule_set)
        return await self._schema(ref.subject, document)

    async def read_id(self, id: int, subject: str | None) -> Schema | None:
        """For a reader. The subject of the record's topic tells which context the id belongs to."""
        document = await self._by_id_alone(id, subject) if subject and not self._default_only else None
        if subject and document and self._strayed(subject, document):
            rival = await self._by_id_alone(id, None)
            if rival and rival.schema != document.schema and _may_serve(rival, subject):
                raise Refused(
                    f"id {id} is one schema under {quote(document.subject or '')} and another under "
                    f"{quote(rival.subject or '')}, and the record does not say which it has",
                    remedy="set registry.context to the writer's context, or to . for the default one",
                )
        document = document or await self._by_id_alone(id, None)
        return await self._schema(None, document) if document else None

    async def read_guid(self, guid: str) -> Schema | None:
        document = await self._call("GET", f"/schemas/guids/{guid}", _Document)
        if document and document.references and not (self._in_context or self._default_only):
            # A GUID is the same in every context, but its references are found only in one that has it.
            homes = [
                home.context
                for home in await self._call("GET", f"/schemas/guids/{guid}/ids", list[_Home]) or ()
            ]
            if homes and "." not in homes:
                document = msgspec.structs.replace(document, subject=f":{homes[0]}:")
        return await self._schema(None, document) if document else None

    async def register(self, ref: SchemaRef) -> Schema:
        assert ref.subject is not None
        path = f"/subjects/{_segment(ref.subject)}/versions"
        registered = await self._call("POST", path, _Registered, _text_body(ref))
        # The registry may have rewritten the text, and records must match what it holds.
        schema = await self.fetch(SchemaRef(subject=ref.subject, id=registered.id)) if registered else None
        if schema is None:
            raise Unavailable(f"the registry does not show the new schema of {quote(ref.subject)} yet")
        return schema

    async def subjects(self) -> list[str]:
        """Those of our context, by the names that we ask for them."""
        listed = map(split_context, await self._call("GET", "/subjects", list[str]) or [])
        return [name for context, name in listed if self._in_context or not context]

    async def versions(self, subject: str, query: str = "") -> list[int]:
        path = f"/subjects/{_segment(subject)}/versions{query}"
        return sorted(await self._call("GET", path, list[int]) or [])

    def forget(self) -> None:
        self.memory.forget(_Kept)

    async def close(self) -> None:
        await self._connection.close()

    async def _by_version(self, subject: str, version: int | None, query: str = "") -> _Document | None:
        if version == 0:  # versions start at 1
            return None
        # Confluent answers for a subject that is missing with its namesake in any other context. Its list of
        # versions does not stray, and so tells a namesake from an alias, which is meant.
        namesake = "namesake", subject, version, query
        if self._recall(namesake) and not await self.versions(subject, query):
            return None
        wanted = "latest" if version in (None, -1) else version
        found = await self._call("GET", f"/subjects/{_segment(subject)}/versions/{wanted}{query}", _Document)
        if (
            found
            and self._strayed(subject, found)
            and found.version not in await self.versions(subject, query)
        ):
            self._keep(namesake, True, len(subject))
            return None
        return found

    def _strayed(self, subject: str, found: _Document) -> bool:
        in_default_context = context_of(subject) == ":.:" or not (context_of(subject) or self._in_context)
        return in_default_context and bool(context_of(found.subject))

    async def _by_id_alone(self, id: int | None, subject: str | None) -> _Document | None:
        query = f"?subject={_segment(subject)}" if subject else ""
        document = await self._call("GET", f"/schemas/ids/{id}{query}", _Document)
        return document and msgspec.structs.replace(document, id=id, version=None)

    async def _by_id(self, subject: str, id: int, version: int | None) -> _Document | None:
        if version is None:
            uses = await self._uses_of(id, subject)
            version = uses.get(split_context(subject)[1])
            if uses and version is None and (latest := await self._by_version(subject, None)):
                version = uses.get(split_context(latest.subject)[1])  # an alias is listed by its real name
        document = None if version is None else await self._by_version(subject, version)
        return document if document and document.id == id else None

    async def _uses_of(self, id: int, subject: str) -> dict[str, int]:
        """Fetching an id says nothing of its subject, so ask where it is used: the version under each."""
        uses: dict[str, int] = {}
        offset, previous = 0, None
        while True:
            query = f"offset={offset}&limit={_PAGE_SIZE}&subject={_segment(subject)}"
            page = await self._call("GET", f"/schemas/ids/{id}/versions?{query}", list[_Use]) or []
            uses |= sorted((split_context(use.subject)[1], use.version) for use in page)
            if split_context(subject)[1] in uses or len(page) < _PAGE_SIZE or page == previous:
                return uses  # some servers do not page, and give the same again
            offset, previous = offset + len(page), page

    async def _by_text(self, subject: str, ref: SchemaRef) -> _Document | None:
        assert ref.format is not None and ref.text is not None
        if found := await self._call("POST", f"/subjects/{_segment(subject)}", _Document, _text_body(ref)):
            # That answer may be from another context, and Apicurio's leaves out the schema's type.
            ours = await self._by_version(subject, found.version)
            if ours and (ours.id, context_of(ours.subject)) == (found.id, context_of(found.subject)):
                return ours
        # Apicurio compares byte for byte, and a caller's layout should not matter.
        wanted = await asyncio.to_thread(digest, ref.format, ref.text)
        for version in reversed((await self.versions(subject))[-_VERSIONS_SEARCHED:]):
            searched = "digest", subject, version
            if self._recall(searched) in (None, wanted) and (
                found := await self._by_version(subject, version)
            ):
                its_own = await asyncio.to_thread(digest, _format(found), found.schema)
                self._keep(searched, its_own, len(subject))
                if its_own == wanted:
                    return found
        return None

    async def _schema(self, subject: str | None, document: _Document) -> Schema:
        if not document.references:
            return await self._resolve(subject, document, {}, 0)
        # An unchanged answer costs no calls for its references.
        if (schema := self._recall((subject, document))) is None:
            schema = await self._resolve(subject, document, {}, 0)
            self._keep((subject, document), schema, text_bytes(schema))
        return cast(Schema, schema)

    async def _resolve(
        self, subject: str | None, document: _Document, seen: dict[tuple[str, int], Schema], depth: int
    ) -> Schema:
        if depth > MAX_REFERENCE_DEPTH:
            raise BadSchema(f"the schema's references go round or are over {MAX_REFERENCE_DEPTH} deep")
        # References are in the context of the schema that has them, which an alias may have led us to.
        context = context_of(subject) or ("" if self._in_context else context_of(document.subject))
        references = []
        for reference in document.references or ():
            target = reference.subject if context_of(reference.subject) else context + reference.subject
            if (target, reference.version) not in seen:
                # A deleted schema's references may be deleted too, and its records must stay readable.
                found = await self._by_version(target, reference.version, "?deleted=true")
                if found is None:
                    raise BadSchema(
                        f"the schema refers to version {reference.version} of {quote(target)}, "
                        "which the registry does not have"
                    )
                seen[target, reference.version] = await self._resolve(target, found, seen, depth + 1)
            references.append((reference.name, seen[target, reference.version]))
        guid = document.guid if _GUID.fullmatch(document.guid or "") else None
        names = subject, document.version, document.id, guid
        return Schema(_format(document), document.schema, tuple(references), *names)

    def _recall(self, key: Hashable) -> Any:
        kept: _Kept | None = self.memory.get(key)
        return kept.answer if kept and monotonic() < kept.until else None

    def _keep(self, key: Hashable, answer: object, size: int) -> None:
        self.memory.put(key, _Kept(answer, monotonic() + _KEPT_FOR * uniform(1, 2)), size)


def _refuse_write_rules(subject: str, rules: _RuleSet) -> None:
    """Skipping a rule that encrypts a field would put it on the topic in the clear."""
    for rule in (*(rules.domain_rules or ()), *(rules.encoding_rules or ())):
        if rule.mode != "READ" and not rule.disabled:
            raise BadSchema(
                f"the schema of {quote(subject)} has the data contract rule {quote(rule.name)}, which the "
                "sidecar cannot run",
                remedy="produce to this topic with one of Confluent's serializers",
            )


def _may_serve(document: _Document, topic_subject: str) -> bool:
    """Whether a subject named after the topic or after the record could have put the schema on that topic."""
    subject, topic = document.subject or "", topic_subject.rpartition("-")[0]
    record_name = re.escape(subject.rpartition(".")[2])
    return subject.rpartition("-")[0] == topic or bool(
        re.search(rf'("name":\s*"|"title":\s*"|message\s+){record_name}\b', document.schema)
    )


def _segment(text: str) -> str:
    if text in ("", ".", ".."):
        raise Refused(f"{quote(text)} is not a subject name")
    return escape(text, safe=":")


def _format(document: _Document) -> Format:
    name = document.schema_type or "AVRO"
    if name not in _FORMATS:
        raise BadSchema(f"the registry holds a schema of type {quote(name)}, which we cannot write")
    return _FORMATS[name]


def _text_body(ref: SchemaRef) -> bytes:
    assert ref.format is not None
    return orjson.dumps({"schema": ref.text, "schemaType": _TYPE_NAMES[ref.format]})
