"""Varints, plain and zigzag, by table look-up, fourteen bits at a time."""

_BYTES = [bytes((byte,)) for byte in range(256)]
_join = b"".join

# Fourteen bits that end a varint, and fourteen that more will follow.
LAST = _BYTES[:128] + [low + high for high in _BYTES[1:128] for low in _BYTES[128:]]
MORE = [low + high for high in _BYTES[128:] for low in _BYTES[128:]]

# The same for the lowest thirteen bits of a number that is not negative, which zigzag doubles.
SMALL = LAST[::2]
FIRST = MORE[::2]


def varint(number: int) -> bytes:
    written = b""
    while number > 16383:
        written += MORE[number & 16383]
        number >>= 14
    return written + LAST[number]


def write_long(number: int) -> bytes:
    """A signed 64-bit number, in zigzag."""
    bits = number << 1 if number >= 0 else ~number << 1 | 1
    if bits < 2**28:
        return LAST[bits] if bits < 2**14 else MORE[bits & 16383] + LAST[bits >> 14]
    low, high = bits & 0xFFFFFFF, bits >> 28
    if high < 2**14:
        return _join((MORE[low & 16383], MORE[low >> 14], LAST[high]))
    if high < 2**28:
        return _join((MORE[low & 16383], MORE[low >> 14], MORE[high & 16383], LAST[high >> 14]))
    return _join(
        (MORE[low & 16383], MORE[low >> 14], MORE[high & 16383], MORE[high >> 14 & 16383], LAST[high >> 28])
    )


def with_length(content: bytes) -> bytes:
    size = len(content)
    return (SMALL[size] if size < 8192 else write_long(size)) + content


def without_length(written: bytes) -> bytes:
    start = next(index for index, byte in enumerate(written) if byte < 128) + 1
    return written[start:]
