"""The check can fail: it names each kind of broken promise."""

import pytest

from tests.faults.ledger import Entry, Number, Position, Stored, broken_promises

UNKNOWN, NOT_WRITTEN = {"outcome": "unknown"}, {"outcome": "not_written"}


def at(offset, partition=0):
    return {"partition": partition, "offset": offset}


def told(status, *results, request=0, **options):
    return Entry(0, request, ["t", "t"], status=status, results=list(results), **options)


def held(*records):
    """One partition, from each record's request and index."""
    numbers = [Number(0, *record) for record in records]
    return [Stored("t", Position(0, offset), number.key, number) for offset, number in enumerate(numbers)]


FIRST, BOTH = held((0, 0)), held((0, 0), (0, 1))


@pytest.mark.parametrize(
    ("entries", "stored", "kinds"),
    [
        ([told(200, at(0), at(1))], BOTH, set()),
        ([told(202)], BOTH, set()),
        ([told(202)], FIRST, {"lost"}),
        ([told(202), told(202, request=1)], held((1, 0), (1, 1), (0, 0), (0, 1)), {"reordered"}),
        ([told(504, UNKNOWN, UNKNOWN)], FIRST, set()),
        ([told(500, at(0), NOT_WRITTEN)], FIRST, set()),
        ([told(None)], FIRST, set()),
        ([told(200, at(0), at(1))], FIRST, {"lost"}),
        ([told(504, at(0), UNKNOWN)], [], {"lost"}),
        ([told(200, at(0), at(1))], held((0, 0), (0, 1), (0, 1)), {"duplicated"}),
        ([told(504, UNKNOWN, UNKNOWN)], held((0, 0), (0, 0)), {"duplicated"}),
        ([told(200, at(0), at(2))], BOTH, {"misplaced"}),
        ([told(200, at(0), at(1, partition=1))], BOTH, {"misplaced"}),
        ([told(None)], [FIRST[0]._replace(key="another")], {"misplaced"}),
        ([told(None)], [FIRST[0]._replace(topic="another")], {"misplaced"}),
        ([told(400)], FIRST, {"written"}),
        ([told(429)], FIRST, {"written"}),
        ([told(503, NOT_WRITTEN, NOT_WRITTEN)], FIRST, {"written"}),
        ([told(500, at(0), NOT_WRITTEN)], BOTH, {"written"}),
        ([told(None, bad=True)], FIRST, {"written"}),
        ([told(None)], held((0, 1), (0, 0)), {"reordered"}),
        (
            [told(200, at(2), at(3)), told(200, at(0), at(1), request=1)],
            held((1, 0), (1, 1), (0, 0), (0, 1)),
            {"reordered"},
        ),
        ([told(None, atomic=True)], FIRST, {"partial"}),
        ([], FIRST, {"never sent"}),
        ([told(200, at(0))], FIRST, {"wrong answer"}),
        ([told(200, at(0), UNKNOWN)], FIRST, {"wrong answer"}),
        ([told(200, at(0), at(1), bad=True)], BOTH, {"wrong answer"}),
    ],
)
def test_each_kind_is_named(entries, stored, kinds):
    assert {line.partition(":")[0] for line in broken_promises(entries, stored)} == kinds
