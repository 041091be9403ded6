"""The header that names a spooled record, for consumers that see aborted transactions or resent records."""

import os
from base64 import urlsafe_b64encode
from collections.abc import Iterator, Sequence
from itertools import repeat
from operator import add
from typing import Any

from sidecar.core import Headers, Messages

ID_HEADER = "spool.id"

_endings: list[bytes] = []  # formatting a number takes as long as all the rest of a header


class HeadersWithIds(Sequence[Headers]):
    """Each record's own headers and then its id, which is the stem and its place. Only the stem is stored."""

    def __init__(self, own: Sequence[Headers], stem: bytes) -> None:
        self.own = own
        self.stem = stem

    def __len__(self) -> int:
        return len(self.own)

    def __getitem__(self, index: Any) -> Any:
        return [*self.own[index], (ID_HEADER, self.stem + _endings_of(len(self.own))[index])]


def add_record_ids(messages: Messages) -> None:
    stem, count = urlsafe_b64encode(os.urandom(12)), len(messages.values)
    messages.headers = HeadersWithIds(messages.headers or [[]] * count, stem)
    messages.size += count * (len(ID_HEADER) + len(stem) + len(_endings_of(count)[count - 1]))


def id_headers(stem: bytes, count: int) -> Iterator[tuple[str, bytes]]:
    return zip(repeat(ID_HEADER), map(add, repeat(stem, count), _endings_of(count)))


def _endings_of(count: int) -> list[bytes]:
    """At least that many."""
    if len(_endings) < count:
        _endings[:] = [b".%d" % index for index in range(count)]
    return _endings
