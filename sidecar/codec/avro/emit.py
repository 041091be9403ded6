"""Generates the code that checks and writes records, collections and unions.

Each method writes statements that check a variable, and returns expressions for its bytes, in order.
With a shape, msgspec has already checked the value's type and, for a record, its members.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, repeat
from types import NoneType
from typing import Any

from sidecar.codec.avro import emit_leaves, errors
from sidecar.codec.avro.defaults import Defaults
from sidecar.codec.avro.emit_leaves import LeafEmitter, assign_all, in_range, joined
from sidecar.codec.avro.model import MISSING, Field, Node
from sidecar.codec.avro.packed import MANY_ITEMS, Packed
from sidecar.codec.avro.shapes import MAX_FIELDS, Shape, absent_value
from sidecar.codec.avro.unions import UnionWriter, direct_branches, native_types, only_branch
from sidecar.codec.source import Source
from sidecar.codec.values import MAX_DEPTH
from sidecar.core import Rules
from sidecar.varints import write_long

_HELPERS = emit_leaves.HELPERS | {
    "MISSING": MISSING,
    "join": b"".join,
    "Packed": Packed,
    "pack": struct.pack,
    "position": errors.position,
    "not_a_container": errors.not_a_container,
    "wrong_members": errors.wrong_members,
}
# Past these limits a type gets a function, which keeps code linear in the schema and within Python's nesting.
_MOST_INLINED = 600
_DEEPEST_INLINED = 5
_UNCOUNTED_FILL = 64  # bytes of defaults in one record
_MAYBE_EMPTY = ("null", "record", "fixed")  # the kinds that can take no bytes
_READ_ONCE = ("string", "boolean", "enum")  # kinds whose shaped code needs no variable for the value
_MOST_PIECES = 32  # of one item, that wait in a list for the rest of their collection


class Emitter:
    def __init__(self, rules: Rules, defaults: Defaults) -> None:
        self.source = Source(_HELPERS)
        self._ignore_unknown = rules.ignore_unknown_fields
        self._null_is_empty = rules.null_is_empty
        self._defaults = defaults
        self._leaves = LeafEmitter(self.source, rules)
        self._functions: dict[tuple[Node, int], str] = {}
        self._unwritten: list[tuple[str, Callable[[], list[str]]]] = []
        self._union_writers: dict[Node, tuple[UnionWriter, str, list[str]]] = {}
        self.types_emitted = 0
        self._open: list[Node] = []
        self._bulky: set[str] = set()  # variables that hold the bytes of whole records or collections

    def compile(self) -> dict[str, Any]:
        while self._unwritten:
            name, emit_body = self._unwritten.pop()
            with self.source.function(name, "value", "state", "depth"):
                self.source.line(f"if depth > {MAX_DEPTH}: raise RecursionError")
                self.source.line(f"return {joined(emit_body())}")
        module = self.source.compile()
        for union_writer, _, writers in self._union_writers.values():
            union_writer.link([module[name] for name in writers])
        return module

    def emit(self, node: Node, value: str, shape: Shape | None, known: type | None = None) -> list[str]:
        """`known` is the value's Python type, where a union has checked it."""
        self.types_emitted += 1
        too_deep = len(self._open) >= _DEEPEST_INLINED and (node.fields or node.children)
        if self.types_emitted > _MOST_INLINED or too_deep or node in self._open:
            return self._call(self._function(node, shape), value)
        return self._inline(node, value, shape, known)

    def _inline(self, node: Node, value: str, shape: Shape | None, known: type | None = None) -> list[str]:
        self._open.append(node)
        if node.kind == "record":
            parts = self._record(node, value, shape)
        elif node.kind == "union":
            parts = self._union(node, value, shape)
        elif node.children:
            parts = self._collection(node, value, shape)
        else:
            parts = self._leaves.emit(node, value, shape.type if shape else known)
        self._open.pop()
        return parts

    def _function(self, node: Node, shape: Shape | None) -> str:
        key = node, id(shape)
        if key not in self._functions:
            self._functions[key] = self._later(lambda: self._inline(node, "value", shape))
        return self._functions[key]

    def _later(self, emit_body: Callable[[], list[str]]) -> str:
        name = self.source.fresh("write")
        self._unwritten.append((name, emit_body))
        return name

    def _call(self, function: str, value: str) -> list[str]:
        part = self.source.fresh("part")
        depth = sum(node.kind != "union" for node in self._open)
        self.source.line(f"{part} = {function}({value}, state, depth{f' + {depth}' if depth else ''})")
        self._bulky.add(part)
        return [part]

    def _assign(self, names: list[str], parts: list[str], node: Node) -> None:
        assign_all(self.source, names, parts)
        if node.fields or node.kind in ("array", "map") or self._bulky.intersection(parts):
            self._release(parts)
            self._bulky.update(names[: len(parts)])

    def _release(self, parts: list[str]) -> None:
        """Frees parts that have been copied, or each level of nesting would keep a copy of the record."""
        if copied := [part for part in parts if part in self._bulky]:
            self.source.line(f"del {', '.join(copied)}")

    @contextmanager
    def _under(self, step: str, shape: Shape | None) -> Iterator[None]:
        """Adds a step to a refusal's path. Shaped code needs none: its refusals are never shown."""
        if shape:
            yield
            return
        with self.source.block("try"):
            yield
        self.source.line(f"except InvalidValue as error: raise error.under({step})")

    def _record(self, node: Node, value: str, shape: Shape | None) -> list[str]:
        source = self.source
        if shape:
            return self._fields(node, node.fields, value, shape)
        wrong = f"type({value}) is not dict"
        if not self._ignore_unknown:
            # An unknown field in the place of a required one passes here, and raises KeyError below.
            required = sum(field.required for field in node.fields)
            names = source.constant(frozenset(field.name for field in node.fields), "names")
            wrong += f" or len({value}) != {required} and not {names}.issuperset({value})"
        source.line(f"if {wrong}: {self._refuse_members(node, value)}")
        if len(node.fields) <= MAX_FIELDS:
            return self._fields(node, node.fields, value, None)

        def write_some(start: int) -> str:
            fields = node.fields[start : start + MAX_FIELDS]
            return self._later(lambda: self._fields(node, fields, "value", None))

        return [self._call(write_some(start), value)[0] for start in range(0, len(node.fields), MAX_FIELDS)]

    def _refuse_members(self, node: Node, value: str) -> str:
        return f"raise wrong_members({self.source.constant(node, 'record')}, {value}, {self._ignore_unknown})"

    def _fields(self, node: Node, fields: Sequence[Field], value: str, shape: Shape | None) -> list[str]:
        source = self.source
        members = [source.fresh("member") for _ in fields]
        absent_values = [None if field.required else absent_value(field, self._defaults) for field in fields]
        if shape:
            for index, field in enumerate(fields):
                if field.required and field.type.kind in _READ_ONCE and not field.type.logical:
                    members[index] = f"{value}.f{index}"
                else:
                    source.line(f"{members[index]} = {value}.f{index}")
        else:
            with source.block("try"):
                for field, member, absent in zip(fields, members, absent_values, strict=True):
                    name = source.literal(field.name)
                    read = f"[{name}]" if field.required else f".get({name}, {absent and 'MISSING'})"
                    source.line(f"{member} = {value}{read}")
            source.line(f"except KeyError: {self._refuse_members(node, value)} from None")

        fill = sum(len(self._defaults.of(field) or b"") + 1 for field in fields if not field.required)
        counted = fill > _UNCOUNTED_FILL or len(node.fields) > MAX_FIELDS
        if counted:
            pairs = zip(fields, absent_values, strict=True)
            indexes = sum(field.type.kind == "union" and absent is None for field, absent in pairs)
            source.line(f"state.spend({indexes}, {sum(not field.required for field in fields)})")
        parts: list[str] = []
        for index, (field, member) in enumerate(zip(fields, members, strict=True)):
            inner = shape.inner[index] if shape else None
            with self._under(source.literal(field.name), shape):
                if absent_values[index] is MISSING:
                    parts += self._defaulted(field, member, inner, counted)
                else:
                    parts += self.emit(field.type, member, inner)
        return parts

    def _defaulted(self, field: Field, member: str, shape: Shape | None, counted: bool) -> list[str]:
        source = self.source
        with source.block(f"if {member} is not MISSING"):
            parts = self.emit(field.type, member, shape)
            names = [source.fresh("part") for _ in range(len(parts) if 0 < len(parts) < 4 else 1)]
            self._assign(names, parts, field.type)
        with source.block("else"):
            default = self._defaults.of(field)
            if default is None:
                source.line(f"raise {source.constant(self._defaults.refusal(field), 'bad_default')}()")
                return names
            if counted:
                size = len(default)
                source.line(f"state.spend({size})" if size > _UNCOUNTED_FILL else f"state.room -= {size}")
            assign_all(source, names, [source.constant(default, "default")])
        return names

    def _collection(self, node: Node, value: str, shape: Shape | None) -> list[str]:
        source = self.source
        is_map, inner = node.kind == "map", shape.inner[0] if shape else None
        if not shape:
            refusal = f"not_a_container({source.constant(node, node.kind)}, {value})"
            wrong = f"type({value}) is not {'dict' if is_map else 'list'}"
            source.line(f"if {wrong}{f' and {value} is not None' * self._null_is_empty}: raise {refusal}")
        written, key, item = source.fresh("written"), source.fresh("key"), source.fresh("item")
        with source.block(f"if {value}"):
            count = self._leaves.length(value)
            if inner and not is_map and node.children[0].kind == "double":
                source.line(f"if not all({value}): state.saw_zero = True")
                source.line(f"{written} = {count} + pack(f'<{{len({value})}}dx', *{value})")
            else:
                least = sum(field.type.kind not in _MAYBE_EMPTY for field in node.children[0].fields)
                if least > _UNCOUNTED_FILL:  # refuse before the work, where the count of items already tells
                    source.line(f"if len({value}) * {least} > state.room: raise state.too_large()")
                source.line(f"{written} = [{count}] if len({value}) < {MANY_ITEMS} else Packed({count})")
                loop = f"for {key}, {item} in {value}.items()" if is_map else f"for {item} in {value}"
                with source.block(loop), self._under(key if is_map else f"position({value}, {item})", shape):
                    parts = self._leaves.text(key) if is_map else []
                    parts += self.emit(node.children[0], item, inner)
                    if len(parts) > _MOST_PIECES:
                        source.line(f"{written}.append({joined(parts)})")
                    elif len(parts) > 3:
                        source.line(f"{written} += ({', '.join(parts)})")
                    else:
                        source.line(*(f"{written}.append({part})" for part in parts))
                self._release(parts)
                source.line(f"{written}.append(b'\\x00')", f"{written} = join({written})")
        source.line(f"else: {written} = b'\\x00'")
        self._bulky.add(written)
        return [written]

    def _union(self, node: Node, value: str, shape: Shape | None) -> list[str]:
        source = self.source
        direct, only = direct_branches(node), only_branch(node)
        if only:
            direct = {kind: branch for kind, branch in direct.items() if branch.kind == "null"}
        in_pieces = any(branch.kind in ("string", "int", "long") for branch in node.children)
        names = [source.fresh("part") for _ in range(3 if in_pieces else 2)]
        takes_fractions = any(bytes in native_types(branch) for branch in node.children)
        headers = chain(["if"], repeat("elif"))

        def arm(test: str, branch: Node, inner: Shape | None = None, known: type | None = None) -> None:
            with source.block(f"{next(headers)} {test}"):
                if known is int and takes_fractions:  # -0 belongs to that other branch
                    source.line(f"if not {value}: state.saw_zero = True")
                parts = [] if branch.kind == "null" else self.emit(branch, value, inner, known)
                self._assign(names, [repr(write_long(node.children.index(branch))), *parts], branch)

        if shape and only:
            if shape.tagged:
                tagged = source.constant(shape.tagged, "Tagged")
                source.line(f"if type({value}) is {tagged}: {value} = {value}.content")
            arm(f"{value} is None", direct[NoneType])
            arm("True", only, shape.inner[0])
            return names
        value = self._leaves.untag(node, value)
        for kind, branch in direct.items():
            test = f"{value} is None" if kind is NoneType else f"type({value}) is {kind.__name__}"
            if kind is int:
                test += f" and {in_range(value, branch)}"
            elif kind is dict:
                test += f" and len({value}) != 1"  # one member may be a tag
            arm(test, branch, None, kind)
        if only and only.kind == "string":
            arm(f"type({value}) is str", only, None, str)
        elif only:
            takes_objects = only.kind in ("record", "map")
            arm(f"type({value}) is not dict" + f" or len({value}) != 1" * takes_objects, only)
        with source.block(f"{next(headers)} True"):
            self._assign(names, self._call(self._union_writer(node), value), node)
        return names

    def _union_writer(self, union: Node) -> str:
        if union not in self._union_writers:
            union_writer = UnionWriter(union, self._ignore_unknown)
            writers = [self._function(branch, None) for branch in union.children]
            self._union_writers[union] = (
                union_writer,
                self.source.constant(union_writer.write, "choose"),
                writers,
            )
        return self._union_writers[union][1]
