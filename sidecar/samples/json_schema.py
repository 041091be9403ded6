"""Made-up values for a schema, for example requests and load tests. They usually fit; callers check."""

import json
import math
from decimal import Decimal
from fractions import Fraction
from functools import partial
from random import Random
from typing import Any

from sidecar.codec.json_schema import load
from sidecar.codec.json_schema.nodes import CHOICES, Node
from sidecar.codec.json_schema.validator import compile_batch_validator
from sidecar.codec.json_schema.wording import write_exact_json
from sidecar.core import Rules, Schema
from sidecar.errors import BadSchema
from sidecar.samples import Sampler
from sidecar.samples.pattern import sample_matching
from sidecar.samples.text import WORDS, sample_text

_ROOMY_DEPTH = 5  # past this depth or the cost below, only required members and items are added
_ROOMY_COST = 500
_MAX_DEPTH = 60
_MAX_COST = 50_000  # in subschemas visited and tens of characters
_HUGE = 10**300
_TYPE_HINTS = {
    "object": ("properties", "required", "additionalProperties", "patternProperties", "minProperties"),
    "array": ("items", "prefixItems", "contains", "minItems", "maxItems", "uniqueItems"),
    "number": ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}
_TYPES = ("string", "integer", "number", "boolean", "object", "array", "null")


def compile_sampler(schema: Schema, rules: Rules) -> Sampler:
    root = load(schema, Rules())  # with its formats, whether or not they are enforced
    compile_batch_validator(root)  # refuses malformed keywords, which the sampler takes on trust
    return partial(sample, root)


def sample(root: Node, random: Random) -> object:
    return _Sampler(random).value([root], "", 0)


class _Rules:
    """Subschemas that one value must fit together."""

    def __init__(self, nodes: list[Node]) -> None:
        self.nodes = nodes

    def values(self, keyword: str) -> list[Any]:
        return [node.keywords[keyword] for node in self.nodes if keyword in node.keywords]

    def children(self, keyword: str) -> list[Node]:
        return [child for node in self.nodes for child in node.each(keyword)]

    def size_range(self, what: str) -> tuple[int, int]:
        """`what` is Length, Items or Properties."""
        least = max(self.values(f"min{what}"), default=0)
        return int(min(least, _HUGE)), int(min([*self.values(f"max{what}"), _HUGE]))

    def types(self) -> list[str]:
        stated = [[names] if isinstance(names, str) else names for names in self.values("type")]
        if not stated:
            return [name for name, hints in _TYPE_HINTS.items() if any(map(self.values, hints))] or ["string"]
        shared = [name for name in _TYPES if all(name in names for names in stated)]
        return shared or ["integer"]  # where one says number and another integer

    def for_member(self, name: str) -> list[Node]:
        found = [node.one("properties", name) or node.one("additionalProperties") for node in self.nodes]
        return [node for node in found if node]

    def for_item(self, position: int) -> list[Node]:
        found = [node.one("prefixItems", position) or node.one("items") for node in self.nodes]
        return [node for node in found if node]


class _Sampler:
    def __init__(self, random: Random) -> None:
        self._random = random
        self._cost = 0

    def value(self, nodes: list[Node], label: str, depth: int) -> object:
        """`label` is the name of the nearest member, which hints at what a string holds."""
        self._spend(_MAX_COST if depth > _MAX_DEPTH else 1)
        random = self._random
        roomy = depth < _ROOMY_DEPTH and self._cost < _ROOMY_COST
        rules = self._settle_choices(nodes, roomy)
        examples = [one for some in rules.values("examples") if isinstance(some, list) for one in some]
        given: Any = (
            rules.values("const")
            or min(rules.values("enum"), key=len, default=[])
            or (random.random() < 0.7 and examples)
            or (random.random() < 0.2 and rules.values("default"))
        )
        if given and (depth or any(one is not None for one in given)):
            return _plain(random.choice([one for one in given if one is not None] or given))
        types = rules.types()
        match random.choice([name for name in types if name != "null"] or types):
            case "object" | "array" if not roomy and "null" in types:
                return None
            case "object":
                return self._object(rules, depth, roomy)
            case "array":
                return self._array(rules, label, depth, roomy)
            case "string":
                return self._string(rules, label)
            case "integer":
                return self._number(rules, whole=True)
            case "number":
                return self._number(rules, whole=False)
            case "boolean":
                return random.random() < 0.5
        return None

    def _spend(self, cost: int) -> None:
        self._cost += cost
        if self._cost > _MAX_COST:
            raise BadSchema("no example can be made: the JSON Schema's values are endless or too large")

    def _settle_choices(self, nodes: list[Node], roomy: bool) -> _Rules:
        """The nodes and all that comes with them, with one branch of each choice."""
        found: dict[Node, None] = {}
        pending = list(nodes)
        for node in pending:
            if node in found:
                continue
            found[node] = None
            pending += node.each("$ref") + node.each("allOf")
            for branches in filter(None, map(node.each, CHOICES)):
                pending.append(self._choose(branches, roomy))
            if node.one("if"):
                met = self._random.random() < 0.5
                pending += node.each("if") + node.each("then") if met else node.each("else")
        self._spend(len(pending))
        return _Rules(list(found))

    def _choose(self, branches: list[Node], roomy: bool) -> Node:
        """With room, a branch that holds something; without, one that leads no further."""
        if roomy:
            better = [b for b in branches if b.source is not False and b.keywords.get("type") != "null"]
        else:
            better = [b for b in branches if not any(map(_has_parts, b.conjuncts()))]
        return self._random.choice(better or branches)

    def _object(self, rules: _Rules, depth: int, roomy: bool) -> dict[str, object]:
        random = self._random
        least, most = rules.size_range("Properties")
        self._spend(least)
        names = dict.fromkeys(name for names in rules.values("required") for name in names)
        declared = dict.fromkeys(name for members in rules.values("properties") for name in members)
        for name in declared:
            wanted = len(names) < least or (roomy and len(names) < most and random.random() < 0.8)
            if wanted and not any(node.source is False for node in rules.for_member(name)):
                names[name] = None
        for needs in rules.values("dependentRequired"):
            names |= dict.fromkeys(other for name in list(names) for other in needs.get(name, ()))
        members = {
            name: self.value(rules.for_member(name), name.lower(), depth + 1)
            for name in declared | names
            if name in names
        }
        is_map = roomy and not declared
        for _ in range(min(max(least, random.randint(1, 3) if is_map else 0), most) - len(members)):
            name, nodes = self._other_member(rules, depth + 1)
            if not any(node.source is False for node in nodes):
                members.setdefault(name, self.value(nodes, "", depth + 1))
        return members

    def _other_member(self, rules: _Rules, depth: int) -> tuple[str, list[Node]]:
        for node in rules.nodes:
            for pattern, member in node.subschemas.get("patternProperties", {}).items():
                if name := sample_matching(str(pattern), 0, self._random):
                    return name, [member]
        naming = rules.children("propertyNames")
        made = self.value(naming, "", depth) if naming else f"{self._random.choice(WORDS)}{self._cost}"
        return str(made), rules.children("additionalProperties")

    def _array(self, rules: _Rules, label: str, depth: int, roomy: bool) -> list[object]:
        least, most = rules.size_range("Items")
        contained = rules.children("contains")
        positional = max((len(node.each("prefixItems")) for node in rules.nodes), default=0)
        usual = (positional or self._random.randint(1, 3)) if roomy else 0
        count = min(max(least, usual, bool(contained)), most)
        unique = any(rules.values("uniqueItems"))
        items: list[object] = []
        seen: set[str] = set()
        for _ in range(count * 4 if unique else count):
            nodes = rules.for_item(len(items))
            if len(items) == count or any(node.source is False for node in nodes):
                break
            item = self.value(nodes + contained if len(items) == count - 1 else nodes, label, depth + 1)
            if not unique or repr(item) not in seen:
                items.append(item)
                seen.add(repr(item) if unique else "")
        return items

    def _string(self, rules: _Rules, label: str) -> str:
        least, most = rules.size_range("Length")
        self._spend(least // 10)
        formats, patterns = rules.values("format"), rules.values("pattern")
        text = sample_matching(patterns[0], least, self._random) if patterns and not formats else None
        if text is None:
            text = sample_text(formats[0] if formats else "", label, self._random)
            text = text.ljust(least, "x")[:most]
        self._spend(len(text) // 10)
        return text

    def _number(self, rules: _Rules, *, whole: bool) -> int | float:
        """A multiple of a step, counted in steps so that bounds and multipleOf hold exactly."""
        steps = [_exact(step) for step in rules.values("multipleOf")] + [Fraction(1)] * whole
        step = Fraction(1, 100)
        if steps:
            step = Fraction(
                math.lcm(*(s.numerator for s in steps)), math.gcd(*(s.denominator for s in steps))
            )
        while True:
            lows = [math.ceil(_exact(bound) / step) for bound in rules.values("minimum")]
            lows += [math.floor(_exact(bound) / step) + 1 for bound in rules.values("exclusiveMinimum")]
            highs = [math.floor(_exact(bound) / step) for bound in rules.values("maximum")]
            highs += [math.ceil(_exact(bound) / step) - 1 for bound in rules.values("exclusiveMaximum")]
            if steps or not lows or not highs or max(lows) <= min(highs) or step < 1e-15:
                break
            step /= 100
        # Near zero if the bounds allow, since a bound is often just the limit of a machine type.
        span = max(10, math.floor(1000 / step))
        top = min([*highs, span])
        low = max([*lows, 0 if top > 0 else top - span])
        number = step * self._random.randint(low, max(low, min([*highs, low + span])))
        return int(number) if number.denominator == 1 else float(number)


def _has_parts(node: Node) -> bool:
    return bool(node.subschemas.keys() - {"$ref", "allOf"})


def _exact(number: int | Decimal) -> Fraction:
    """Held to the range of a double, since a huge exponent would take minutes to expand."""
    if isinstance(number, Decimal) and number and number.adjusted() < -300:
        return Fraction(-1 if number < 0 else 1, _HUGE)
    return Fraction(max(-_HUGE, min(number, _HUGE)))


def _plain(constant: object) -> object:
    """A fresh copy, with floats for the schema's decimals."""
    return json.loads(write_exact_json(constant), parse_float=lambda text: float(_exact(Decimal(text))))
