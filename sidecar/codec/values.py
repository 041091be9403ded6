"""Reading JSON values, and naming them in errors, the same way for every format."""

import binascii
import re
from collections.abc import Callable, Sequence
from decimal import Decimal, InvalidOperation
from typing import TypeVar

import msgspec

from sidecar.errors import Cause, InvalidValue, quote

MAX_DEPTH = 200  # of a value or a schema

_Item = TypeVar("_Item")

read_json = msgspec.json.Decoder().decode
read_exact_json = msgspec.json.Decoder(float_hook=Decimal).decode

# What the two readers raise on text that the envelope's parser passed over.
UNREADABLE = (msgspec.DecodeError, InvalidOperation, RecursionError)


# The group is text to keep: a string, or a comment that never ends, which the JSON parser will refuse.
_COMMENT = re.compile(r'//[^\r\n]*|/\*.*?\*/|("(?:[^"\\]++|\\.)*+"?|/\*.*)', re.DOTALL)


def without_comments(text: str) -> str:
    """JSON with its // and /* */ comments blanked out. Java's Avro parser allows them in a schema."""
    if "//" not in text and "/*" not in text:
        return text
    return _COMMENT.sub(lambda found: found[1] or " " * len(found[0]), text)


def unreadable(error: BaseException) -> InvalidValue:
    if isinstance(error, RecursionError):
        return InvalidValue(f"nested too deeply; the limit is {MAX_DEPTH} levels")
    return InvalidValue("holds a number too large to read")


def too_large(limit: int) -> InvalidValue:
    """For a call of `encode` whose output has passed `Rules.max_encoded_bytes`."""
    return InvalidValue(
        f"once encoded, with defaults filled in, the records are over {limit} bytes "
        "(twice limits.max_body_bytes)",
        remedy="send fewer records at a time, or smaller ones",
        cause=Cause.TOO_LARGE,
    )


def in_item(error: BaseException, index: int) -> InvalidValue:
    """The refusal for what encoding the item at that index raised."""
    refusal = error if isinstance(error, InvalidValue) else unreadable(error)
    refusal.index = index
    return refusal


def encode_each(items: Sequence[_Item], encode: Callable[[_Item], bytes | None]) -> list[bytes | None]:
    """Applies `encode` to each item, and tells an InvalidValue which item it came from."""
    encoded: list[bytes | None] = []
    try:
        encoded.extend(map(encode, items))
    except (InvalidValue, *UNREADABLE) as error:
        raise in_item(error, len(encoded)) from None
    return encoded


def describe(value: object) -> str:
    """What came, for the end of "expected an int, got ..."."""
    if value is None:
        return "null"
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, str):
        return f"the string {quote(value)}"
    if isinstance(value, list):
        return "an array"
    if isinstance(value, dict):
        return "an object"
    digits = value.decode() if isinstance(value, bytes) else str(value)  # bytes: a number's own text
    return f"the number {digits[:40]}{'...' if len(digits) > 40 else ''}"


def expected(what: str, value: object, advice: str = "") -> InvalidValue:
    return InvalidValue(f"expected {what}, got {describe(value)}", remedy=advice)


_URL_SAFE_TO_STANDARD = bytes.maketrans(b"-_", b"+/")


def read_base64(value: object) -> bytes:
    """Either alphabet, with or without padding."""
    if isinstance(value, str):
        try:
            text = value.encode("ascii")
            if "-" in value or "_" in value:
                text = text.translate(_URL_SAFE_TO_STANDARD)
            return binascii.a2b_base64(text + b"=" * (-len(text) % 4), strict_mode=True)
        except ValueError:
            pass
    raise expected("a base64 string", value)
