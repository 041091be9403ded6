"""A Bloom filter, which spares nearly every new key a look at the disk."""

from array import array
from collections.abc import Collection, Iterable
from itertools import combinations
from struct import iter_unpack

HASHES = 2**47  # SQLite stores such a number in six bytes

# All of a key's bits are in one word, three in each half. Its hash's top 24 bits choose them.
_HALVES = [1 << a | 1 << b | 1 << c for a, b, c in combinations(range(32), 3)]


def hashes_of(keys: Collection[bytes]) -> list[int]:
    return [top >> 17 for [top] in iter_unpack(">Q8x", b"".join(keys))]


class KeyFilter:
    def __init__(self, size: int) -> None:
        """With four bytes for each key, it takes one new key in 3,000 for known."""
        self._words = array("Q", [0]) * max(1, size // 8)

    def add(self, hashes: Iterable[int]) -> None:
        words, count = self._words, len(self._words)
        for hash in hashes:
            words[hash % count] |= _HALVES[hash >> 35] << 32 | _HALVES[hash >> 23 & 4095]

    def lacks(self, key: bytes) -> bool:
        hash = int.from_bytes(key) >> 81  # as in `hashes_of`
        mask = _HALVES[hash >> 35] << 32 | _HALVES[hash >> 23 & 4095]
        return self._words[hash % len(self._words)] & mask != mask
