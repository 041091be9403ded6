"""Correlation ids as light-4j makes them: a UUIDv7 in 22 characters of URL-safe base64.

The 48-bit time is exactly 8 characters, so the 14 random ones are made ahead, in bulk.
"""

import os
from base64 import urlsafe_b64encode
from time import time_ns

from sidecar.core import CORRELATION_HEADER, TRACEABILITY_HEADER, Batch, HeaderColumns

_VERSION = bytes(0x70 | byte & 0x0F for byte in range(256))
_VARIANT = bytes(0x80 | byte & 0x3F for byte in range(256))
_RANDOM_BITS = 0x0FFF_3FFF_FFFF_FFFF_FFFF
_VERSION_AND_VARIANT = 0x7000_8000_0000_0000_0000

_tails: list[bytes] = []
_head = b""
_head_ms = 0


def add_ids(batch: Batch, ids: list[bytes]) -> None:
    """Gives each record that has no correlation id its own of `ids`, ahead of all but a traceability id."""
    batch.needs_ids = False
    if batch.headers is None:
        batch.headers = HeaderColumns({CORRELATION_HEADER: ids})
        return
    headers = []
    for own, id in zip(batch.headers, ids, strict=True):
        at = 1 if own and own[0][0] == TRACEABILITY_HEADER else 0
        has_one = len(own) > at and own[at][0] == CORRELATION_HEADER
        headers.append(own if has_one else [*own[:at], (CORRELATION_HEADER, id), *own[at:]])
    batch.headers = headers


def fresh_ids(count: int) -> list[bytes]:
    global _head, _head_ms
    if (now := time_ns() // 1_000_000) != _head_ms:
        _head, _head_ms = urlsafe_b64encode(now.to_bytes(6, "big")), now
    if len(_tails) < count:
        _tails.extend(_random_tails(count + 1024))
    head = _head
    ids = [head + tail for tail in _tails[-count:]]
    del _tails[-count:]
    return ids


def derived_ids(seeds: list[tuple[int, bytes]], places: range) -> list[bytes]:
    """For each seed, which is a time in milliseconds and a hash, the ids of those places in its request."""
    firsts = [ms << 80 | int.from_bytes(hash) & _RANDOM_BITS | _VERSION_AND_VARIANT for ms, hash in seeds]
    padded = b"\0\0".join([(first ^ place).to_bytes(16) for first in firsts for place in places]) + b"\0\0"
    return _spelled(padded, 24)


def _random_tails(count: int) -> list[bytes]:
    """Twelve bytes make 16 characters: 14 for the UUID's last ten bytes, and two that become separators."""
    random = bytearray(os.urandom(12 * count))
    random[0::12] = random[0::12].translate(_VERSION)
    random[2::12] = random[2::12].translate(_VARIANT)
    random[10::12] = bytes(count)
    return _spelled(random, 16)


def _spelled(padded: bytes | bytearray, width: int) -> list[bytes]:
    """Base64 in pieces of that width, each without its last two characters."""
    text = bytearray(urlsafe_b64encode(padded))
    text[width - 2 :: width] = text[width - 1 :: width] = b" " * (len(text) // width)
    return bytes(text).split()
