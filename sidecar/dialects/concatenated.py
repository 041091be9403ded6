"""Finding where JSON objects end in text that arrives in pieces, without a Python step per object.

Outside strings, `}` followed by `{` can only be the gap between two top-level objects. So only what follows
a piece's last gap needs its braces counted. Whether the text is valid JSON is for its parser to say.
"""

import re
from collections.abc import Iterator

import msgspec

_LAST_GAP = re.compile(rb".*\}(?=[ \t\r\n]*+\{)", re.S)
_TRAILING = re.compile(r"trailing characters \(byte (\d+)\)")

_read_one = msgspec.json.Decoder(msgspec.Raw).decode


class Splitter:
    """Looks at each byte a fixed number of times, however small the pieces or large the objects."""

    def __init__(self) -> None:
        self.held = bytearray()  # the start of an object that has not ended
        self._depth = 0
        self._in_string = False
        self._escaping = False

    def feed(self, piece: bytes) -> bytes:
        """The objects that this piece completes, one after another as they were sent."""
        if not self.held:
            piece = piece.lstrip(b" \t\r\n")
        if not piece:
            return b""
        masked = self._without_escapes(piece)
        cut = self._last_gap(masked)
        if cut:
            self._depth, self._in_string = 0, False
        stretches = masked[cut:].split(b'"')
        outside = b"".join(stretches[self._in_string :: 2])
        self._depth += outside.count(b"{") - outside.count(b"}")
        self._in_string ^= len(stretches) % 2 == 0
        if self._depth <= 0 and not self._in_string and b"}" in outside:
            self._depth, cut = 0, len(piece)
        if not cut:
            self.held += piece
            return b""
        complete = b"".join((self.held, memoryview(piece)[:cut]))
        self.held = bytearray(piece[cut:].lstrip(b" \t\r\n"))
        return complete

    def _without_escapes(self, piece: bytes) -> bytes:
        """Of the same length, and with only the quotes that open or close a string."""
        if self._escaping:
            piece = b"_" + piece[1:]
        if b"\\" in piece:
            piece = piece.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        self._escaping = piece.endswith(b"\\")
        return piece

    def _last_gap(self, masked: bytes) -> int:
        """Where the last object that another follows ends, or 0."""
        end = masked.rfind(b"{") + 1
        quotes = self._in_string + end - len(masked[:end].replace(b'"', b""))  # quicker than `count`
        while end > 0 and (gap := _LAST_GAP.match(masked, 0, end)):
            quotes -= masked.count(b'"', gap.end(), end)
            if quotes % 2 == 0:
                return gap.end()
            end = masked.rfind(b'"', 0, gap.end())  # leave this string behind
            quotes -= 1
        return 0


def each_value(text: bytes) -> Iterator[bytes]:
    """The top-level values one by one. If the JSON breaks, the last is all that is left."""
    rest = memoryview(text)
    while True:
        try:
            _read_one(rest)
            break
        except (msgspec.DecodeError, RecursionError) as error:
            if not (trailing := _TRAILING.search(str(error))):
                break
        end = int(trailing[1]) - 1
        yield bytes(rest[:end])
        rest = rest[end:]
    yield bytes(rest)
