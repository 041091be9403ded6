"""Values that are valid under a type of a document, and as near to its edges as they can be."""

import json
from functools import cache

import jsonschema_rs
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from sidecar.config import TopicSettings
from sidecar.core import Format
from sidecar.openapi.topics import Topic
from sidecar.openapi.typed import typed_document

# Offered for every type, so that one which is too wide lets through something that its codec refuses.
TRAPS = [
    *(None, True, [], {}, 0, -1, 0.5, 1798880017, 3.5e38, 1e308, [None], {"map": {}}, {"null": None}),
    *(sign * 2**bits + step for sign in (1, -1) for bits in (31, 32, 63, 64) for step in (-1, 0)),
    *(
        "",
        "x",
        "é😀\0",
        "NaN",
        "AA",
        "A===",
        "AA==",
        "AAA=",
        "AAAA",
        "-0",
        "01",
        "1.",
        "0.12345",
        "10",
        "1000",
    ),
    *(str(sign * 2**bits + step) for sign in (1, -1) for bits in (31, 32, 63, 64) for step in (-1, 0)),
    *("2027-02-29", "2028-02-29", "1900-02-29", "0000-01-01", "2027-04-31", "24:00:00", "12:00:00Z"),
    *("2016-12-31T23:59:60Z", "2027-02-30T00:00:00", "2027-03-04T12:00:00", "2027-03-04T12:00:00Z"),
    *(
        "0001-01-01T00:00:00+01:00",
        "9999-12-31T23:59:59-01:00",
        "1677-01-01T00:00:00Z",
        "2262-12-01T00:00:00",
    ),
    *("315576000000s", "315576000001s", "a_b", "a,", "Ann"),
]
_ATTEMPTS = 30
_MAX_DEPTH = 5


class NoValue(Exception):
    pass


def document_for(value, key=Format.STRING, name="t", **settings):
    return json.loads(typed_document([Topic(name, TopicSettings(**settings), key, value)], 100))


def member_type(document, member, prefix="T"):
    return document["components"]["schemas"][f"{prefix}Record"]["properties"][member]


@cache
def _matches(pattern):
    found = []

    @given(st.from_regex(pattern, fullmatch=True))
    @settings(max_examples=30, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    def collect(text):
        found.append(text)

    collect()
    return found


class Drawer:
    """Guesses, and keeps what a validator passes. It takes `format` as a mere note unless told otherwise."""

    def __init__(self, document, random, *, formats=False):
        self._components, self._random, self._formats = document["components"], random, formats
        self._validators, self._traps = {}, {}

    def is_valid(self, type, value):
        if id(type) not in self._validators:
            whole = {"allOf": [type], "components": self._components}
            validator = jsonschema_rs.Draft202012Validator(
                whole, validate_formats=self._formats, offline=True
            )
            self._validators[id(type)] = type, validator
        return self._validators[id(type)][1].is_valid(value)

    def draw(self, type, depth=0):
        if id(type) not in self._traps:
            self._traps[id(type)] = [trap for trap in TRAPS if self.is_valid(type, trap)]
        for _ in range(_ATTEMPTS):
            if self._traps[id(type)] and self._random.random() < (0.4 if depth else 0.05):
                return self._random.choice(self._traps[id(type)])
            try:
                if self.is_valid(type, value := self.guess(type, depth)):
                    return value
            except NoValue:
                if depth > _MAX_DEPTH:
                    break
        raise NoValue

    def guess(self, type, depth=0):
        random = self._random
        if depth > 2 * _MAX_DEPTH:
            raise NoValue
        view = self._flat(type)
        kind = view.get("type")
        kind = random.choice(kind) if isinstance(kind, list) else kind
        if "enum" in view or "const" in view:
            return random.choice(view.get("enum") or [view.get("const")])
        if kind == "object" or (kind is None and "properties" in view):
            return self._object(view, depth + 1)
        if kind == "array":
            count = view.get("minItems", 0) + random.randrange(3) * (depth < _MAX_DEPTH)
            types = [*view.get("prefixItems", ()), *[view.get("items", True)] * count]
            return [self.draw(each, depth + 1) for each in types[:count]]
        if kind in ("integer", "number"):
            return random.choice([view.get("minimum", -3), view.get("maximum", 3), 7])
        if "minLength" in view and view.get("format") == "byte":
            return ("A" * view["minLength"] + random.choice(["", "=", "=="]))[-view["minLength"] or 9 :]
        if "pattern" in view:
            return random.choice(_matches(view["pattern"]))
        return {"string": "text", "boolean": False, "null": None}.get(kind, random.choice(TRAPS))

    def _object(self, view, depth):
        random, members = self._random, view.get("properties", {})
        names = list(view.get("required", ()))
        if members and depth < _MAX_DEPTH + ("minProperties" in view) * _MAX_DEPTH:
            names += random.sample(list(members), random.randint(0, min(len(members), 4)))
        value = {}
        if not members and depth < _MAX_DEPTH:
            names += [str(self.draw(view.get("propertyNames", _KEY))) for _ in range(random.randrange(3))]
        for name in names:
            value[name] = self.draw(members.get(name, view.get("additionalProperties", True)), depth)
        return value

    def _flat(self, type):
        """The keywords of the type, of what it must fit too, and of one branch of each choice."""
        if isinstance(type, bool):
            return {}
        parts = [*type.get("allOf", ()), *([type.get("if", True)] if type.get("else") is False else ())]
        parts += [self._random.choice(type[choice]) for choice in ("anyOf", "oneOf") if choice in type]
        if "$ref" in type:
            parts.append(self._components["schemas"][type["$ref"].rpartition("/")[2]])
        view = {}
        for part in [*reversed(list(map(self._flat, parts))), type]:
            members = view.get("properties", {}) | part.get("properties", {})
            required = [*view.get("required", ()), *part.get("required", ())]
            view |= part | ({"properties": members} if members else {}) | {"required": required}
        return view


_KEY = {"enum": ["a", "map", "null", "int", "01", str(2**64)]}
