"""Chooses a union's branch for a value that its JSON type alone does not place."""

import copy
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from sidecar.codec import scalars
from sidecar.codec.avro.errors import FatalValueError, listing, with_hint
from sidecar.codec.avro.leaves import exact
from sidecar.codec.avro.model import Node
from sidecar.codec.avro.state import State, Writer
from sidecar.codec.values import expected
from sidecar.errors import Cause, InvalidValue, quote, suggest
from sidecar.varints import write_long

# The types that each kind holds as they are; bytes is the text of a number with a point or an exponent.
_NATIVE: dict[str, tuple[type, ...]] = {
    "null": (type(None),),
    "boolean": (bool,),
    "int": (int,),
    "long": (int,),
    "float": (int, bytes),
    "double": (int, bytes),
    "decimal": (int, bytes),
    "big-decimal": (int, bytes),
    "string": (str,),
    "enum": (str,),
    "uuid": (str,),
    "array": (list,),
    "map": (dict,),
    "record": (dict,),
}
_MAX_OUTCOME_BYTES = 16 * 2**20
_OUTCOME_OVERHEAD = 200  # of a key and an entry in State.outcomes
_JSON_TYPES = (type(None), str, int, bytes, bool, list, dict)


def native_types(node: Node) -> tuple[type, ...]:
    return _NATIVE.get(node.logical or "") or _NATIVE.get(node.kind, ())


def tags_of(union: Node) -> dict[str, list[Node]]:
    """The branches that each tag could mean. A full name beats another branch's short name."""
    tags: dict[str, list[Node]] = {}
    for branch in union.children:
        tags.setdefault(branch.tag.rpartition(".")[2], []).append(branch)
        if branch.logical and not branch.name:  # goavro's tag, such as "long.timestamp-millis"
            tags[f"{branch.kind}.{branch.logical}"] = [branch]
    return tags | {branch.tag: [branch] for branch in union.children}


def only_branch(union: Node) -> Node | None:
    """The branch beside null, if there is just one."""
    others = [branch for branch in union.children if branch.kind != "null"]
    return others[0] if len(others) == 1 else None


def direct_branches(union: Node) -> dict[type, Node]:
    """The branch for each JSON type that has an obvious one. An integer must still be in its range."""
    direct: dict[type, Node] = {}
    for kind in _JSON_TYPES:
        branches = [branch for branch in union.children if kind in native_types(branch)]
        if not branches or (len(branches) > 1 and kind in (bytes, dict)):
            continue
        first = branches[0]
        may_refuse = first.kind in ("enum", "float") or first.logical in ("uuid", "decimal", "big-decimal")
        if not may_refuse and not (kind is int and first.kind == "double"):
            direct[kind] = first
    return direct


class _Branch:
    __slots__ = ("index", "is_map", "names", "node", "required", "write")

    def __init__(self, index: int, node: Node, write: Writer) -> None:
        self.index, self.node, self.write = write_long(index), node, write
        self.is_map = node.kind == "map"
        self.names = frozenset(node.symbols or (field.name for field in node.fields))
        self.required = frozenset(field.name for field in node.fields if field.required)


class UnionWriter:
    def __init__(self, union: Node, ignore_unknown: bool) -> None:
        self._union = union
        self._ignore_unknown = ignore_unknown

    def link(self, writers: Sequence[Writer]) -> None:
        """Takes each branch's function, which exists only once the generated code is compiled."""
        branches = {n: _Branch(i, n, writers[i]) for i, n in enumerate(self._union.children)}
        self._branches = list(branches.values())
        self._tags = {tag: [branches[node] for node in nodes] for tag, nodes in tags_of(self._union).items()}
        self._objects = [branch for branch in self._branches if dict in native_types(branch.node)]
        self._native = {
            kind: [branch for branch in self._branches if kind in native_types(branch.node)]
            for kind in _JSON_TYPES
        }
        # Tags that no plain object could have as its one member.
        has_map = any(branch.is_map for branch in self._objects)
        members = {name for branch in self._objects for name in branch.names}
        self._unambiguous_tags = {
            tag: found[0]
            for tag, found in self._tags.items()
            if len(found) == 1 and not has_map and tag not in members
        }

    def write(self, value: Any, state: State, depth: int) -> bytes:
        if type(value) is not dict:
            return self._write_plain(value, state, depth)
        if len(value) == 1:
            [tag] = value
            if branch := self._unambiguous_tags.get(tag):
                try:
                    return branch.index + branch.write(value[tag], state, depth)
                except InvalidValue as error:
                    raise error.under(tag) from None
        outcomes = state.outcomes
        if outcomes is None:
            return self._write_object(value, state, depth)
        # Without this cache, each level of nested unions would double the work on the levels below.
        key = self, id(value)
        if key not in outcomes:
            try:
                outcomes[key] = self._write_object(value, state, depth)
            except InvalidValue as error:
                outcomes[key] = error.with_traceback(None)
            # Each level of nesting keeps its own copy of the bytes below it.
            state.outcome_bytes += _OUTCOME_OVERHEAD + (
                len(kept) if type(kept := outcomes[key]) is bytes else 0
            )
            if state.outcome_bytes > _MAX_OUTCOME_BYTES:
                raise FatalValueError(
                    f"telling the branches of its unions apart takes over {_MAX_OUTCOME_BYTES} bytes",
                    remedy="tag each object with its branch's name",
                    cause=Cause.TOO_LARGE,
                )
        outcome = outcomes[key]
        if isinstance(outcome, bytes):
            return outcome
        again = copy.copy(outcome)
        again.path = list(outcome.path)
        raise again

    def _write_plain(self, value: Any, state: State, depth: int) -> bytes:
        first: InvalidValue | None = None
        for branch in self._candidates(value):
            try:
                return branch.index + branch.write(value, state, depth)
            except FatalValueError:
                raise
            except InvalidValue as error:
                first = first or error
        if only := only_branch(self._union):
            self._tags[only.tag][0].write(value, state, depth)  # that branch's error is the most exact
        raise first if first and self._native[type(value)] else self._fits_none(value)

    def _candidates(self, value: Any) -> Iterator[_Branch]:
        """First the branches that hold the value as it is, then those that convert or round it."""
        rounding = []
        for branch in self._native[type(value)]:
            if branch.node.kind in ("float", "double") and not _holds(branch.node.kind, exact(value)):
                rounding.append(branch)
            elif branch.node.kind != "enum" or value in branch.names:
                yield branch
        if type(value) is bytes:
            yield from (branch for branch in self._branches if branch.node.kind in ("int", "long"))
        elif type(value) is str:
            converting = ("int", "long", "bytes", "fixed", "float", "double", "enum")
            yield from (branch for branch in self._branches if branch.node.kind in converting)
        yield from sorted(rounding, key=lambda branch: branch.node.kind == "float")

    def _write_object(self, value: dict[str, Any], state: State, depth: int) -> bytes:
        tagged = self._tags.get(next(iter(value)), ()) if len(value) == 1 else ()
        plain = []
        for branch in self._objects:
            if branch.is_map or (branch.names.issuperset(value) and value.keys() >= branch.required):
                plain.append(branch)
        # A tag is never dropped as an unknown field, even one with the wrong namespace.
        if self._ignore_unknown and not plain and not (len(value) == 1 and self._looks_like_tag(*value)):
            plain = [branch for branch in self._objects if value.keys() >= branch.required]
        if len(plain) == 1 and not tagged:
            return plain[0].index + plain[0].write(value, state, depth)
        outer = state.outcomes
        if outer is None:
            state.outcomes, state.outcome_bytes = {}, 0
        try:
            return self._try_each(value, tagged, plain, state, depth)
        finally:
            state.outcomes = outer

    def _looks_like_tag(self, key: str) -> bool:
        return key.rpartition(".")[2] in self._tags or key.partition(".")[0] in self._tags

    def _try_each(
        self, value: dict[str, Any], tagged: Sequence[_Branch], plain: list[_Branch], state: State, depth: int
    ) -> bytes:
        refusals: list[InvalidValue] = []
        for branches, tag in ((tagged, next(iter(value), None)), (plain, None)):
            fits: list[tuple[str, bytes]] = []
            for branch in branches:
                try:
                    written = branch.write(value if tag is None else value[tag], state, depth)
                    fits.append((branch.node.tag, branch.index + written))
                except InvalidValue as error:
                    refusals.append(error if tag is None else error.under(tag))
                    if isinstance(error, FatalValueError):
                        raise
            if len(fits) > 1:
                names = [name for name, _ in fits]
                raise FatalValueError(
                    f"{'the object' if tag is None else f'the tag {quote(tag)}'} fits more than one branch "
                    f"of the union: {listing(names)}",
                    remedy=f"say which with a tag, like {{{quote(names[0])}: ...}}",
                )
            if fits:
                return fits[0][1]
        # The branch that got furthest is most likely the one that was meant.
        raise (
            max(refusals, key=lambda error: len(error.path))
            if refusals
            else self._explain(value, state, depth)
        )

    def _explain(self, value: dict[str, Any], state: State, depth: int) -> InvalidValue:
        """No branch has this object's members, so the refusal is that of the nearest record."""
        nearest = max(self._objects, key=lambda branch: len(value.keys() & branch.names), default=None)
        wrapper = len(value) == 1 and isinstance(next(iter(value.values())), dict)
        if nearest and (value.keys() & nearest.names or (len(self._objects) == 1 and not wrapper)):
            try:
                nearest.write(value, state, depth)
            except InvalidValue as refusal:
                return refusal
        if len(value) != 1:
            return self._fits_none(value)
        [key] = value
        error = InvalidValue(
            f"expected {self._choices()}, got an object whose key {quote(key)} names none of them"
        )
        return with_hint(error, lambda: suggest(key, self._tags))

    def _fits_none(self, value: object) -> InvalidValue:
        return expected(self._choices(), value)

    def _choices(self) -> str:
        return f"a value for one of the union's branches ({listing([b.node.tag for b in self._branches])})"


def _holds(kind: str, number: int | Decimal) -> bool:
    """Whether a reader would get this number back. A double holds 0.1, since that is how it prints."""
    try:
        nearest = scalars.read_float(number) if kind == "float" else scalars.read_double(number)
    except InvalidValue:
        return False
    if kind == "double" and type(number) is Decimal and number == Decimal(repr(nearest)):
        return True
    return number == Decimal(nearest)
