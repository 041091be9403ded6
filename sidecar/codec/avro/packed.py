"""The pieces of a long array or map. Joining a plain list takes 80 bytes for each piece, however short."""

from collections.abc import Iterable
from typing import Any, Self

MANY_ITEMS = 256


class Packed(list[Any]):
    """A list of one piece, which takes in all that is added."""

    def __init__(self, first: bytes) -> None:
        super().__init__([bytearray(first)])
        self.append = self[0].extend  # type: ignore[method-assign]

    def __iadd__(self, pieces: Iterable[bytes]) -> Self:  # type: ignore[override, misc]
        self.append(b"".join(pieces))
        return self
