"""Refuses schemas that would overflow the library's native stack or keep it busy for too long."""

from time import thread_time

from sidecar.codec.json_schema.nodes import UNEVALUATED, Node
from sidecar.codec.json_schema.validator import check_pattern

# Subschemas that lead to one another without stepping into the value. At this length, and at each level of
# the deepest value, the library needs under 2 MiB of stack.
MAX_CHAIN = 32
_UNEVALUATED_LINKS = 4  # an unevaluated* keyword takes the stack of about this many links
MAX_EXPANSION = 50_000  # subschemas that apply to one value, counting each way of reaching them
MAX_PATTERN_SECONDS = 0.5  # of CPU, to compile all of a schema's patterns


def check_limits(root: Node) -> None:
    nodes = list(root.reachable())
    _check_chains(nodes)
    _check_patterns(nodes)


def _check_chains(nodes: list[Node]) -> None:
    measured: dict[Node, tuple[int, int]] = {}
    trail: set[Node] = set()

    def measure(node: Node) -> tuple[int, int]:
        """The longest chain from the node, and its expansion."""
        if node in trail:
            raise node.fault("its references lead back to it without stepping into a member or an item")
        if node not in measured:
            trail.add(node)
            parts = [measure(part) for part in node.in_place()] if len(trail) <= MAX_CHAIN else []
            links = _UNEVALUATED_LINKS if UNEVALUATED & node.subschemas.keys() else 1
            chain = links + max((chain for chain, _ in parts), default=0)
            expansion = 1 + sum(expansion for _, expansion in parts)
            if max(chain, len(trail)) > MAX_CHAIN:
                raise node.fault(f"references and combinators nest too deeply; the limit is {MAX_CHAIN}")
            if expansion > MAX_EXPANSION:
                raise node.fault(f"it applies more than {MAX_EXPANSION:,} subschemas to one value")
            trail.remove(node)
            measured[node] = chain, expansion
        return measured[node]

    for node in nodes:
        measure(node)


def _check_patterns(nodes: list[Node]) -> None:
    """A short pattern can be slow to compile, and the library cannot be stopped once it has them all."""
    patterns = {
        (pattern, is_name): node
        for node in nodes
        for is_name, some in ((False, [node.keywords.get("pattern")]), (True, node.name_patterns()))
        for pattern in some
        if isinstance(pattern, str)
    }
    deadline = thread_time() + MAX_PATTERN_SECONDS
    for (pattern, is_name), node in patterns.items():
        check_pattern(node, pattern, is_name=is_name)
        if thread_time() > deadline:
            raise node.fault("the patterns up to here take too long to compile", "use fewer or simpler ones")
