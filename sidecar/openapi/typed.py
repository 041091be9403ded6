"""A document for some topics: their produce routes, with their own types, and the general replies."""

import re
from typing import Any
from urllib.parse import quote

from sidecar.codec.times import LIKELY_SECONDS
from sidecar.core import Format, Schema
from sidecar.errors import Refused
from sidecar.openapi import general_document, scalars
from sidecar.openapi.derived import derive
from sidecar.openapi.topics import Topic, about
from sidecar.openapi.types import (
    Components,
    Names,
    Type,
    array_of,
    checked,
    dump,
    nullable,
    object_of,
)

_SHARED_PARAMETERS = ("dryRun", "atomic", "idempotencyKey", "traceparent")
_BARE_BODIES: dict[Format, dict[str, Any]] = {
    Format.STRING: {"text/plain": {"schema": scalars.STRING}},
    Format.BINARY: {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
}
_PARTITION = {"$ref": "#/components/parameters/eventPartition"}
_NOT_SECONDS = {
    "not": {"type": "integer", "minimum": LIKELY_SECONDS.start, "exclusiveMaximum": LIKELY_SECONDS.stop}
}
_references = re.compile(rb'"\$ref":"#/components/(\w+)/(\w+)"').findall


def typed_document(topics: list[Topic], max_records: int) -> bytes:
    """As JSON. It may block for seconds, and raises Refused."""
    general = general_document()
    components = Components(general["components"]["schemas"])
    prefixes = Names()
    paths: dict[str, Any] = {}
    for topic in topics:
        try:
            paths |= _Routes(topic, prefixes.claim(topic.name[-50:]), components, max_records).paths()
            components.written()
        except Refused as error:
            raise about(topic.name, error) from None
    parts = _used_parts(general["components"], [paths, components.written()])
    parts["schemas"] |= components.written()
    description = "Publish to these topics with one HTTP POST. The types are those of their current schemas."
    return dump(
        {
            "openapi": general["openapi"],
            "info": general["info"] | {"description": description},
            "security": general["security"],
            "paths": paths,
            "components": parts,
        }
    )


class _Routes:
    def __init__(self, topic: Topic, name: str, components: Components, max_records: int) -> None:
        self._topic, self._components, self._max_records = topic, components, max_records
        self._name = name
        key = derive(topic.key, "key", topic.settings, components, self._name)
        value = derive(topic.value, "value", topic.settings, components, self._name)
        self._key, self._value = key.type, value.type
        # What a request must say for the types to hold, by its name on /producers and on /events.
        self._choices: list[tuple[str, str, Type]] = []
        if (key.needs_base64 or value.needs_base64) and topic.settings.bytes_encoding != "base64":
            self._choices.append(("bytesEncoding", "bytesEncoding", _always("base64")))
        if topic.unconfigured:
            self._choices.append(("valueFormat", "format", _always("json")))

    def paths(self) -> dict[str, Any]:
        segment = quote(self._topic.name, safe="")
        records = {"application/json": {"schema": self._request()}}
        return {
            f"/producers/{segment}": self._post("produce", "Write records", [], records),
            f"/events/{segment}": self._post("publish", "Write one value", self._query(), self._bare_body()),
        }

    def _post(
        self, verb: str, summary: str, parameters: list[Type], content: dict[str, Any]
    ) -> dict[str, Any]:
        shared = [{"$ref": f"#/components/parameters/{name}"} for name in _SHARED_PARAMETERS]
        operation = {
            "operationId": f"{verb}{self._name}",
            "tags": ["Topics"],
            "summary": summary,
            "parameters": parameters + shared,
            "requestBody": {"required": True, "content": content},
            "responses": general_document()["paths"]["/producers/{topic}"]["post"]["responses"],
        }
        return {"post": operation}

    def _request(self) -> Type:
        members = general_document()["components"]["schemas"]["Record"]["properties"] | {
            "key": nullable(self._key) | {"description": "Null or absent is no key."},
            "value": nullable(self._value) | {"description": "Required. Null is a tombstone."},
        }
        if self._topic.settings.check_times:
            members["timestamp"] = checked(members["timestamp"], _NOT_SECONDS)
        # Were it `required`, Java's clients would send null, a tombstone, for a value that is left unset.
        record = checked(object_of(members), {"required": ["value"]})
        records = array_of(self._components.define("record", f"{self._name} record", lambda: record))
        request = {"records": records | {"minItems": 1, "maxItems": self._max_records}}
        request |= {member: type for member, _, type in self._choices}
        required = list(request)
        for member, choice in (
            ("keySchemaVersion", self._topic.key),
            ("valueSchemaVersion", self._topic.value),
        ):
            if version := _version(choice):
                request[member] = version
        return self._components.define(
            "request", f"{self._name} request", lambda: object_of(request, required)
        )

    def _query(self) -> list[Type]:
        required = [{"name": name, "required": True, "schema": type} for _, name, type in self._choices]
        optional = [{"name": "key", "schema": self._key_as_text()}]
        if version := _version(self._topic.value):
            optional.append({"name": "schemaVersion", "schema": version})
        return [*({"in": "query"} | each for each in required + optional), _PARTITION]

    def _key_as_text(self) -> Type:
        key = self._components.resolved(self._key)
        if key.get("type") in ("integer", "number", "boolean"):
            return key
        if key.get("type") == "string":
            return checked(scalars.STRING, self._key)
        if self._topic.key is Format.JSON or "type" not in key or "maxProperties" in key:
            return scalars.STRING | {"description": "Itself if the key may be a string, else the key's JSON."}
        return scalars.STRING | {"contentMediaType": "application/json", "contentSchema": self._key}

    def _bare_body(self) -> dict[str, Any]:
        value = self._topic.value
        if bare := _BARE_BODIES.get(value.format if isinstance(value, Schema) else value):
            return bare
        may_be_null = not isinstance(self._components.resolved(self._value).get("type"), str)
        schema = checked(self._value, {"not": {"type": "null"}} if may_be_null else {})
        return {"application/json": {"schema": schema}}


def _always(word: str) -> Type:
    return {"type": "string", "enum": [word], "default": word}


def _version(choice: Schema | Format) -> Type | None:
    if not isinstance(choice, Schema) or choice.version is None or choice.format in _BARE_BODIES:
        return None
    description = "The version that the types were made from. Without it, the topic's current one is used."
    return scalars.integer(choice.version, choice.version) | {"description": description}


def _used_parts(available: dict[str, dict[str, Any]], users: list[Any]) -> dict[str, dict[str, Any]]:
    used = {"securitySchemes": available["securitySchemes"]}
    for user in users:
        for kind, name in ((a.decode(), b.decode()) for a, b in _references(dump(user))):
            if name in available.get(kind, ()) and name not in used.setdefault(kind, {}):
                used[kind][name] = available[kind][name]
                users.append(used[kind][name])
    return used
