"""Generates the code for types that hold no others: the usual case in line, and a call for the rest.

Each method writes statements that check a variable, and returns expressions for its bytes, in order.
"""

from sidecar import varints
from sidecar.codec.avro import decimals, errors, integers, leaves
from sidecar.codec.avro.model import Node
from sidecar.codec.avro.unions import direct_branches
from sidecar.codec.source import Source
from sidecar.codec.values import expected
from sidecar.core import Rules
from sidecar.errors import InvalidValue

EMPTY = "b''"
_UNCOUNTED_DECIMAL = 32  # bytes, which a number as short as 1e9 can fill

HELPERS = {
    "SMALL": varints.SMALL,
    "FIRST": varints.FIRST,
    "MORE": varints.MORE,
    "LAST": varints.LAST,
    "write_long": varints.write_long,
    "pack_double": leaves.pack_double,
    "write_double": leaves.write_double,
    "write_float": leaves.write_float,
    "narrow": leaves.narrow,
    "is_uuid": leaves.is_uuid,
    "not_a_uuid": leaves.not_a_uuid,
    "not_a_symbol": errors.not_a_symbol,
    "expected": expected,
    "InvalidValue": InvalidValue,
}

# How many varint table look-ups each type's usual values take: 13 bits for the first, 14 for each other.
_LOOK_UPS = {
    "int": (1, 2),
    "long": (1, 2, 3),
    "date": (2,),
    "time-millis": (2,),
    "time-micros": (3,),
    "timestamp-millis": (3,),
    "timestamp-micros": (4,),
    "timestamp-nanos": (5,),
}


class LeafEmitter:
    def __init__(self, source: Source, rules: Rules) -> None:
        self._source = source
        self._rules = rules
        self._constants: dict[Node, str] = {}

    def emit(self, node: Node, value: str, known: type | None) -> list[str]:
        """`known` is the value's Python type, where that has been checked already."""
        match node.kind:
            case "null":
                self._require(f"{value} is None", f"expected('null', {value})")
                return []
            case "boolean":
                if known is not bool:
                    self._require(f"type({value}) is bool", f"expected('true or false', {value})")
                return [f"(b'\\x01' if {value} else b'\\x00')"]
            case "string":
                return self._string(node, value, known)
            case "int" | "long":
                return self._integer(node, value, known)
            case "double" | "float":
                if known is not bytes:  # the text of a fraction keeps its sign
                    self._source.line(f"if not {value}: state.saw_zero = True")
                return self._double(value, known) if node.kind == "double" else self._float(value, known)
            case "enum":
                return self._enum(node, value, known)
        part = self._assign(f"{self._constant(node)}({value})")
        if node.logical == "decimal" and max(node.size, node.precision // 2) > _UNCOUNTED_DECIMAL:
            self._source.line(f"state.spend(len({part}))")
        return [part]

    def length(self, sized: str) -> str:
        part = self._source.fresh("part")
        self._source.line(
            f"try: {part} = SMALL[len({sized})]", f"except IndexError: {part} = write_long(len({sized}))"
        )
        return part

    def text(self, value: str) -> list[str]:
        content = self._assign(f"{value}.encode()")
        return [self.length(content), content]

    def untag(self, union: Node, value: str) -> str:
        """Takes a scalar's tag off where the plain value would go to the same branch."""
        source = self._source
        tags = {kind: b for kind, b in direct_branches(union).items() if kind in (str, int, bytes, bool)}
        if not tags or any(branch.kind in ("record", "map") for branch in union.children):
            return value
        plain = source.fresh("plain")
        source.line(f"{plain} = {value}")
        with source.block(f"if type({value}) is dict and len({value}) == 1"):
            for index, (kind, branch) in enumerate(tags.items()):
                test = f"type(content := {value}.get({source.literal(branch.tag)})) is {kind.__name__}"
                if kind is int:
                    test += f" and {in_range('content', branch)}"
                source.line(f"{'elif' if index else 'if'} {test}: {plain} = content")
        return plain

    def _string(self, node: Node, value: str, known: type | None) -> list[str]:
        is_string = "True" if known is str else f"type({value}) is str"
        if node.logical == "uuid":
            self._require(f"{is_string} and is_uuid({value})", f"not_a_uuid({value})")
            return [repr(varints.SMALL[36]), f"{value}.encode()"]
        if known is not str:
            self._require(is_string, f"expected('a string', {value})")
        return self.text(value)

    def _integer(self, node: Node, value: str, known: type | None) -> list[str]:
        source = self._source
        counts = _LOOK_UPS[(node.logical or node.kind).removeprefix("local-")]
        parts = [source.fresh("part") for _ in range(max(counts))]
        number, call = value, f"{self._constant(node)}({value})"
        if known is not int:
            number = self._assign(f"{value} if type({value}) is int else -1")
        low, high = integers.unchecked_range(node, self._rules.check_times)
        low = max(low, 0 if counts[0] == 1 else 2 ** (14 * counts[0] - 15))
        limits = [low, *(min(2 ** (14 * count - 1), high + 1) for count in counts)]
        arms = [[call], *(_look_ups(value, count) for count in counts), [call]]

        def search(first: int, last: int) -> None:
            """Finds the arm by halves, as comparing large integers is slow."""
            if first == last:
                assign_all(source, parts, arms[first])
                return
            middle = (first + last) // 2
            with source.block(f"if {number} < {limits[middle]}"):
                search(first, middle)
            with source.block("else"):
                search(middle + 1, last)

        search(0, len(arms) - 1)
        return parts

    def _double(self, value: str, known: type | None) -> list[str]:
        if known is float:
            return [f"pack_double({value})"]
        finite = f"type({value}) is bytes and -1e308 < (number := float({value})) < 1e308"
        return [self._assign(f"pack_double(number) if {finite} else write_double({value})")]

    def _float(self, value: str, known: type | None) -> list[str]:
        if known is not float:
            return [self._assign(f"write_float({value})")]
        part = self._assign(f"narrow({value})")
        self._require(part, "InvalidValue('needs its digits')")  # the plain loop then reads the item again
        return [part]

    def _enum(self, node: Node, value: str, known: type | None) -> list[str]:
        source = self._source
        part = source.fresh("part")
        with source.block("try"):
            source.line(f"{part} = {self._constant(node)}[{value}]")
        with source.block("except (KeyError, TypeError)"):
            source.line(f"raise not_a_symbol({source.constant(node, 'enum')}, {value}) from None")
        return [part]

    def _constant(self, node: Node) -> str:
        """An enum's table, or the writer that a type calls."""
        if node not in self._constants:
            constant: object
            encoding = self._rules.bytes_encoding
            if node.kind == "enum":
                constant = {symbol: varints.write_long(index) for index, symbol in enumerate(node.symbols)}
            elif node.kind in ("int", "long"):
                constant = integers.integer_writer(node, self._rules.check_times)
            elif node.logical == "decimal":
                constant = decimals.decimal_writer(node, encoding)
            elif node.logical == "big-decimal":
                constant = decimals.big_decimal_writer(encoding)
            else:
                constant = leaves.bytes_writer(node, encoding)
            self._constants[node] = self._source.constant(constant, node.kind)
        return self._constants[node]

    def _assign(self, expression: str) -> str:
        part = self._source.fresh("part")
        self._source.line(f"{part} = {expression}")
        return part

    def _require(self, condition: str, error: str) -> None:
        self._source.line(f"if not ({condition}): raise {error}")


def joined(parts: list[str]) -> str:
    if len(parts) > 2:
        return f"join(({', '.join(parts)}))"
    return " + ".join(parts) or EMPTY


def assign_all(source: Source, names: list[str], parts: list[str]) -> None:
    """Puts parts in a fixed number of variables, so that each arm of an `if` fills the same ones."""
    last = len(names) - 1
    parts = [*parts[:last], joined(parts[last:])] + [EMPTY] * last
    source.line(*(f"{name} = {part}" for name, part in zip(names, parts, strict=False)))


def _look_ups(value: str, count: int) -> list[str]:
    if count == 1:
        return [f"SMALL[{value}]"]
    middle = [f"MORE[{value} >> {14 * step - 1} & 16383]" for step in range(1, count - 1)]
    return [f"FIRST[{value} & 8191]", *middle, f"LAST[{value} >> {14 * count - 15}]"]


def in_range(value: str, node: Node) -> str:
    """A test that an integer fits. It may fail the type's lowest value, which UnionWriter then places."""
    low, high = leaves.integer_range(node)
    return f"{value}.bit_length() <= {high.bit_length()}" if low else f"0 <= {value} <= {high}"
