"""A Bloom filter, which spares nearly every new key a look at the disk."""

from array import array
from collections.abc import Iterable

HASHES = 2**47  # SQLite stores such a number in six bytes

# All of a key's bits are in one word. Its hash's top twelve bits choose them.
_MASKS = [
    1 << (n & 7) | 256 << (n >> 3 & 7) | 65536 << (n >> 6 & 7) | 16777216 << (n >> 9) for n in range(4096)
]


def hash_of(key: bytes) -> int:
    return int.from_bytes(key[:6]) >> 1


class KeyFilter:
    def __init__(self, size: int) -> None:
        """With four bytes for each key, it takes one new key in 400 for known."""
        self._words = array("I", [0]) * max(1, size // 4)

    def add(self, hashes: Iterable[int]) -> None:
        words, count = self._words, len(self._words)
        for hash in hashes:
            words[hash % count] |= _MASKS[hash >> 35]

    def lacks(self, hash: int) -> bool:
        mask = _MASKS[hash >> 35]
        return self._words[hash % len(self._words)] & mask != mask
