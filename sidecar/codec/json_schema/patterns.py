"""Chooses how a pattern is matched: by jsonschema-rs in linear time wherever that can be, else by `regex`."""

import re
from typing import Any

from sidecar.codec.json_schema.pattern_syntax import START, Group, Part, Repeat, parse, write

_MAX_UNROLLED = 20_000  # `regex` copies a repeated part as often as it must match, at 300 bytes each
# In what `write` gives: look-arounds, atomic groups, backreferences, graphemes and Unicode blocks.
_BACKTRACKS = re.compile(r"\(\?[<=!>]|\\[1-9X]|(?i:\\p\{(?:block|blk)=)").search
_LOOK_AHEADS = ("(?=", "(?!")


def keywords_for(pattern: str) -> dict[str, Any]:
    """A schema that matches as the pattern does. Raises ValueError."""
    tree = parse(pattern)
    if not needs_backtracking(text := write(tree)):
        return {"pattern": text}
    if checks := _split_look_aheads(tree):
        return {"allOf": checks}
    if _unrolled(tree) > _MAX_UNROLLED:
        raise ValueError(f"its repeats multiply to over {_MAX_UNROLLED:,} parts")
    return {"if": {"type": "string"}, "then": {"backtrackingPattern": text}}


def translate(pattern: str) -> str:
    """Raises ValueError."""
    return write(parse(pattern))


def needs_backtracking(translated: str) -> bool:
    return bool(_BACKTRACKS(translated))


def _split_look_aheads(tree: Group) -> list[dict[str, Any]] | None:
    """`^(?=a)(?!b)c` asks for `^a`, not `^b`, and `^c`, none of which needs a look-ahead."""
    parts, *other_branches = tree.branches
    conditions: list[tuple[bool, list[list[Part]]]] = []  # whether each must match
    count = 0
    for part in parts:
        if isinstance(part, Group) and part.opening in _LOOK_AHEADS:
            conditions.append((part.opening == "(?=", part.branches))
        elif part != START:
            break
        count += 1
    conditions.append((True, [parts[count:]]))
    texts = [(wanted, START.text + write(Group("(?:", branches))) for wanted, branches in conditions]
    if other_branches or START not in parts[:count] or any(needs_backtracking(text) for _, text in texts):
        return None
    return [
        {"pattern": text} if wanted else {"not": {"type": "string", "pattern": text}}
        for wanted, text in texts
    ]


def _unrolled(part: Part) -> int:
    if isinstance(part, Repeat):
        return (part.least + 1) * _unrolled(part.part)
    if isinstance(part, Group):
        return 1 + sum(_unrolled(inner) for branch in part.branches for inner in branch)
    return 1
