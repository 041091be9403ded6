"""A Bloom filter, which spares nearly every new key a look at the disk."""

from array import array
from collections.abc import Collection, Iterable
from itertools import combinations
from struct import Struct

HASHES = 2**47  # SQLite stores such a number in six bytes

# A key has three bits in each of two neighbouring words. Its hash's top 24 bits choose them.
_MASKS = [1 << a | 1 << b | 1 << c for a, b, c in combinations(range(32), 3)]
_TOP = Struct(">Q8x")


def hashes_of(keys: Collection[bytes]) -> list[int]:
    return [top >> 17 for [top] in _TOP.iter_unpack(b"".join(keys))]


class KeyFilter:
    def __init__(self, size: int) -> None:
        """With four bytes for each key, it takes one new key in 3,000 for known."""
        self._pairs = max(1, size // 8)
        self._words = array("I", [0, 0]) * self._pairs

    def add(self, hashes: Iterable[int]) -> None:
        words, pairs = self._words, self._pairs
        for hash in hashes:
            at = hash % pairs * 2
            words[at] |= _MASKS[hash >> 35]
            words[at + 1] |= _MASKS[hash >> 23 & 4095]

    def lacks(self, key: bytes) -> bool:
        hash = _TOP.unpack(key)[0] >> 17
        at = hash % self._pairs * 2
        return bool(_MASKS[hash >> 35] & ~self._words[at] or _MASKS[hash >> 23 & 4095] & ~self._words[at + 1])
