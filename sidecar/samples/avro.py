"""Made-up JSON values for a schema, for example requests and load tests."""

import base64
import math
from datetime import datetime, timedelta
from functools import partial
from random import Random
from uuid import UUID

from sidecar.codec.avro.leaves import NANOS_PER_UNIT
from sidecar.codec.avro.model import Node
from sidecar.codec.avro.parse import parse
from sidecar.codec.avro.unions import direct_branches, only_branch
from sidecar.codec.values import MAX_DEPTH
from sidecar.core import Rules, Schema
from sidecar.errors import BadSchema
from sidecar.samples import Sampler
from sidecar.samples.text import WORDS, sample_text

_ROOMY_DEPTH = 6  # below it, or after this many values, only what is required is added
_ROOMY_VALUES = 300
_MAX_FIXED_BYTES = 2**20


def compile_sampler(schema: Schema, rules: Rules) -> Sampler:
    return partial(sample, parse(schema), rules)


def sample(root: Node, rules: Rules, random: Random) -> object:
    return _Sampler(rules, random).value(root, "", 0)


class _Sampler:
    def __init__(self, rules: Rules, random: Random) -> None:
        self._encoding = rules.bytes_encoding
        self._random = random
        self._values = 0

    def value(self, node: Node, label: str, depth: int) -> object:
        """`label` is the name of the nearest field, which hints at what a string holds."""
        if node.weight == math.inf or depth > MAX_DEPTH or node.size > _MAX_FIXED_BYTES:
            raise BadSchema("no example can be made: every value of the Avro schema is endless or too large")
        random = self._random
        self._values += 1
        roomy = depth < _ROOMY_DEPTH and self._values < _ROOMY_VALUES
        if node.kind == "record":
            return {
                field.name: self.value(field.type, field.name.lower(), depth + 1) for field in node.fields
            }
        if node.kind == "union":
            return self._union(node, label, depth, roomy)
        if node.children:
            [inner] = node.children
            count = random.randint(1, 3) if roomy and inner.weight < _ROOMY_VALUES else 0
            items = [self.value(inner, label, depth + 1) for _ in range(count)]
            return (
                items if node.kind == "array" else dict(zip(random.sample(WORDS, count), items, strict=True))
            )
        return self._logical(node) if node.logical not in (None, "duration") else self._scalar(node, label)

    def _union(self, node: Node, label: str, depth: int, roomy: bool) -> object:
        choices = [b for b in node.children if b.kind != "null" and b.weight < _ROOMY_VALUES]
        if depth == 0 and not choices:  # null here would be a tombstone
            choices = [b for b in node.children if b.kind != "null" and b.weight < math.inf]
        if roomy and choices and (depth == 0 or not node.nullable or self._random.random() < 0.8):
            branch = self._random.choice(choices)
        else:
            branch = min(node.children, key=lambda branch: (branch.weight, branch.kind != "null"))
        value = self.value(branch, label, depth + 1)
        kind = bytes if type(value) is float else type(value)
        placed = only_branch(node) is branch or direct_branches(node).get(kind) is branch
        if value is None or (placed and not (isinstance(value, dict) and len(value) == 1)):
            return value
        return {branch.tag: value}

    def _scalar(self, node: Node, label: str) -> object:
        random = self._random
        match node.kind:
            case "boolean":
                return random.random() < 0.5
            case "int":
                return random.randint(1, 1000)
            case "long":
                return random.randint(1, 10 ** random.randint(3, 10))
            case "float" | "double":
                return random.randint(1, 100_000) / 100
            case "string":
                return sample_text("", label, self._random)
            case "enum":
                if not node.symbols:
                    raise BadSchema("no example can be made: an enum in the Avro schema has no symbols")
                return random.choice(node.symbols)
            case "bytes" | "fixed":
                content = random.randbytes(node.size if node.kind == "fixed" else random.randint(4, 12))
                if self._encoding == "base64":
                    return base64.b64encode(content).decode()
                return content[1:].decode("latin-1") + "ÿ" * bool(content)  # so that it is never base64
        return None

    def _logical(self, node: Node) -> object:
        random, logical = self._random, node.logical or ""
        if logical == "uuid":
            return str(UUID(int=random.getrandbits(128), version=4))
        if logical == "big-decimal":
            return random.randrange(100_000) / 100
        if logical == "decimal":
            places = min(node.scale, 2)
            unscaled = random.randrange(10 ** (places + min(node.precision - node.scale, 3)))
            return unscaled / 10**places if places else unscaled
        moment = datetime(2026, 1, 1) + timedelta(milliseconds=random.randrange(365 * 86_400_000))
        if logical == "date":
            return moment.date().isoformat()
        if logical.startswith("time-"):
            return moment.time().isoformat("milliseconds")
        nanos = (moment - datetime(1970, 1, 1)) // timedelta(microseconds=1) * 1000
        return nanos // NANOS_PER_UNIT[logical.rpartition("-")[2]]
