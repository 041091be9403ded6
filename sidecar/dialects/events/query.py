"""What a request's query asks for."""

from functools import lru_cache

from msgspec import Struct

from sidecar.core import BytesEncoding, SchemaRef
from sidecar.dialects.envelope import read_bytes_encoding, read_format
from sidecar.errors import Refused, quote

_CHOICES = ("partition", "schemaId", "schemaVersion", "schemaSubject", "message", "format", "bytesEncoding")
PARAMETERS = ("key", *_CHOICES)


class Asked(Struct, frozen=True, cache_hash=True, gc=False):
    """All but the key, which differs from one request to the next."""

    ref: SchemaRef = SchemaRef()
    split: bool = False
    partition: int | None = None
    bytes_encoding: BytesEncoding | None = None


NOTHING_ASKED = Asked()


def read_query(query: dict[str, str]) -> Asked:
    return _read("split" in query, *map(query.get, _CHOICES))


@lru_cache(256)
def _read(split: bool, *choices: str | None) -> Asked:
    partition, id, version, subject, message, format, bytes_encoding = choices
    ref = SchemaRef(
        read_format(format, "format"),
        _name(subject, "schemaSubject"),
        _number(id, "schemaId"),
        None if version in ("latest", "-1") else _number(version, "schemaVersion"),
        message=_name(message, "message"),
    )
    return Asked(ref, split, _number(partition, "partition"), read_bytes_encoding(bytes_encoding))


def _number(text: str | None, parameter: str) -> int | None:
    if text is None:
        return None
    if text.isascii() and text.isdigit() and len(text) <= 10 and int(text) < 2**31:
        return int(text)
    raise Refused(f"expected a whole number from 0 to {2**31 - 1}, got {quote(text)}", path=(parameter,))


def _name(text: str | None, parameter: str) -> str | None:
    if text is not None and not 0 < len(text) <= 1000:
        raise Refused("expected 1 to 1000 characters", path=(parameter,))
    return text
