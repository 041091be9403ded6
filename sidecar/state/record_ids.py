"""The header that names a spooled record, for consumers that see aborted transactions or resent records."""

from base64 import urlsafe_b64encode
from collections.abc import Sequence
from random import Random
from typing import Any

from sidecar.core import Headers, Messages

ID_HEADER = "spool.id"

_random = Random()  # os.urandom lets go of the GIL, which the database's thread then takes
_endings: list[bytes] = []  # formatting a number takes as long as all the rest of a header


class HeadersWithIds(Sequence[Headers]):
    """Each record's own headers and then its id, which is the stem and its place. Only the stem is stored."""

    def __init__(self, own: Sequence[Headers], stem: bytes) -> None:
        self.own = own
        self.stem = stem

    def __len__(self) -> int:
        return len(self.own)

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return [self[index] for index in range(len(self))[at]]
        return [*self.own[at], (ID_HEADER, b"%b.%d" % (self.stem, range(len(self))[at]))]


def add_record_ids(messages: Messages) -> None:
    stem, count = urlsafe_b64encode(_random.randbytes(12)), len(messages.values)
    messages.headers = HeadersWithIds(messages.headers or [[]] * count, stem)
    messages.size += count * (len(ID_HEADER) + len(stem) + len(f".{count}"))


def record_ids(stem: bytes, count: int) -> list[bytes]:
    if len(_endings) < count:
        _endings[:] = [b".%d" % index for index in range(count)]
    return [stem + ending for ending in _endings[:count]]
