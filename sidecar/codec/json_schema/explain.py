"""Finds the one error that best tells a sender how to fix a value that does not fit."""

from functools import cached_property
from typing import Any

from jsonschema_rs import ValidationError, ValidationErrorKind
from msgspec import Raw

from sidecar.codec.json_schema.keywords import LONG_ARRAY, check, time_limit
from sidecar.codec.json_schema.locate import Locator, is_large
from sidecar.codec.json_schema.nodes import Node
from sidecar.codec.json_schema.validator import compile_probe
from sidecar.codec.json_schema.wording import (
    equal_items,
    list_options,
    list_types,
    word_error,
    write_exact_json,
)
from sidecar.codec.values import expected, read_exact_json
from sidecar.errors import InvalidValue, quote

# Each probe may read the whole value, so a large value gets fewer probes.
_BYTES_TO_PROBE = 10_000_000
_BYTES_PER_PROBE = 10_000


class Explainer:
    def __init__(self, root: Node) -> None:
        self._root = root
        self._probe = compile_probe(root)
        self._nodes = {str(node.number): node for node in root.reachable()}

    @cached_property
    def _locator(self) -> Locator:
        return Locator(self._root)

    def explain(self, item: Raw) -> InvalidValue:
        """Call this right after the item failed validation, whose findings in `check` it reads."""
        node, text = self._root, bytes(item)
        locator = self._locator if is_large(text) else None
        path: list[str | int] = []
        time_limit.start()
        try:
            while locator and is_large(text):
                found = locator.step_into(node, text)
                if isinstance(found, InvalidValue):
                    break
                step, node, text = found
                path.append(step)
            else:
                found = self._explain_small(node, text)
        except InvalidValue:  # the time is up
            found = InvalidValue("does not fit the schema, and finding out why takes too long")
        found.path[:0] = path
        return found

    def _explain_small(self, node: Node, text: bytes) -> InvalidValue:
        value = read_exact_json(text)
        probes_left = _BYTES_TO_PROBE // (len(text) + _BYTES_PER_PROBE)
        path: list[str | int] = []
        in_name = ""
        found = self._first_error(node, text) or InvalidValue("does not fit the schema")
        while isinstance(found, ValidationError):
            for step in found.instance_path[1:]:
                path.append(str(step) if isinstance(value, dict) else int(step))
                value = value[path[-1]]
            if isinstance(found.kind, ValidationErrorKind.PropertyNames):
                found = found.kind.error
                value = found.instance
                in_name = f"the member name {quote(str(value))} is not allowed: "
            keyword, _, number = str(found.schema_path[1]).rpartition("-")
            node = self._nodes[number]
            if keyword == "pattern":
                found = expected(f"a string that matches {quote(node.keywords[keyword])}", value)
            elif keyword == "uniqueItems":
                found = equal_items(long_array=len(value) > LONG_ARRAY)
            elif keyword:
                found = self._explain_choice(keyword, node.each(keyword), value, probes_left)
                probes_left -= len(node.each(keyword))
            else:
                found = word_error(found, value, _declared(node))
        return InvalidValue(in_name + found.problem, *path, *found.path, remedy=found.remedy)

    def _first_error(self, node: Node, text: bytes) -> ValidationError | None:
        try:
            self._probe.validate(b'{"%d":%s}' % (node.number, text))
        except ValidationError as error:
            return error
        finally:
            check.finish()
        return None

    def _explain_choice(
        self, keyword: str, branches: list[Node], value: Any, probes_left: int
    ) -> ValidationError | InvalidValue:
        """The error in the branch that the sender most likely meant."""
        wrong_tags = {branch: tag for branch in branches if (tag := _wrong_tag(branch, value))}
        candidates = [branch for branch in branches if branch not in wrong_tags]
        if len(candidates) > probes_left:
            return expected(f"a value that fits one of the {len(branches)} schemas under {keyword}", value)
        text = write_exact_json(value)
        errors = {branch: error for branch in candidates if (error := self._first_error(branch, text))}
        if fitting := len(candidates) - len(errors):
            return expected(f"a value that fits just one schema under {keyword}", value, f"it fits {fitting}")
        near = {b: e for b, e in errors.items() if len(e.instance_path) > 1 or e.kind.name != "type"}
        if not near and wrong_tags:
            name = next(iter(wrong_tags.values()))[0]
            tags = dict.fromkeys(tag for other, tag in wrong_tags.values() if other == name)
            return expected(list_options(list(tags)), value[name]).under(name)
        if not near:
            return expected(list_types([name for e in errors.values() for name in e.kind.value]), value)
        options = [_options(error) if len(error.instance_path) == 1 else [] for error in near.values()]
        if all(options):
            return expected(list_options([option for some in options for option in some]), value)
        sent = value.keys() if isinstance(value, dict) else set()
        return near[max(near, key=lambda b: (len(sent & _declared(b)), len(near[b].instance_path)))]


def _declared(node: Node) -> set[str]:
    return {str(name) for part in node.conjuncts() for name in part.subschemas.get("properties", ())}


def _wrong_tag(branch: Node, value: object) -> tuple[str, str] | None:
    """A member that the branch holds to one string and the value does not, and that string."""
    if not isinstance(value, dict):
        return None
    for part in branch.conjuncts():
        for name, member in part.subschemas.get("properties", {}).items():
            for rule in member.conjuncts() if name in value else ():
                match rule.keywords:
                    case {"const": str(tag)} | {"enum": [str(tag)]} if value[name] != tag:
                        return str(name), tag
    return None


def _options(error: ValidationError) -> list[Any]:
    match error.kind:
        case ValidationErrorKind.Constant(option):
            return [option]
        case ValidationErrorKind.Enum(options):
            return options
    return []
