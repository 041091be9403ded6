"""The formats that have no schema, and so no prefix: binary, string, JSON, and keys of no stated format."""

from collections.abc import Sequence

import msgspec
from msgspec import Raw

from sidecar.codec.compact import compact_array, split_array
from sidecar.codec.json_text import map_pieces
from sidecar.codec.key_spelling import read_key, write_key
from sidecar.codec.values import UNREADABLE, encode_each, expected, in_item, read_base64, read_json
from sidecar.core import Codec, Format, Side
from sidecar.errors import InvalidValue

_LONG_BYTES = 2**20  # as a Python string, text with one emoji takes four bytes for every character

_read_standard_base64 = msgspec.json.Decoder(bytes | None).decode


def _unescape(piece: bytes) -> bytes:
    text: str = read_json(b'"%b"' % piece)
    return text.encode()


class _Schemaless:
    name: str | None = None
    message_indexes: tuple[int, ...] = ()


class _Binary(_Schemaless):
    def encode(self, items: Sequence[Raw], prefix: bytes) -> list[bytes | None]:
        return encode_each(items, self._encode_one)

    @staticmethod
    def _encode_one(item: Raw) -> bytes | None:
        try:
            return _read_standard_base64(item)
        except msgspec.ValidationError:
            return read_base64(read_json(item))


class _Text(_Schemaless):
    """A JSON string as its UTF-8 text. Anything else is spelled as a JSON key, or refused."""

    def __init__(self, *, strings_only: bool) -> None:
        self._strings_only = strings_only

    def encode(self, items: Sequence[Raw], prefix: bytes) -> list[bytes | None]:
        # Nearly every key passes here, and a call per item, as in encode_each, would double the cost.
        encoded: list[bytes | None] = []
        try:
            for item in items:
                if self._strings_only and len(item) > _LONG_BYTES and memoryview(item)[0] == ord('"'):
                    encoded.append(map_pieces(memoryview(item)[1:-1], _unescape))
                    continue
                value = read_key(item)
                if type(value) is str:
                    encoded.append(value.encode())
                elif value is None:
                    encoded.append(None)
                elif self._strings_only:
                    advice = "put it in quotes, or use the JSON format"
                    raise expected("a string for the STRING format", read_json(item), advice)
                else:
                    encoded.append(write_key(value))
        except (InvalidValue, *UNREADABLE) as error:
            raise in_item(error, len(encoded)) from None
        return encoded


class _JsonKey(_Schemaless):
    def encode(self, items: Sequence[Raw], prefix: bytes) -> list[bytes | None]:
        return encode_each(items, self._encode_one)

    @staticmethod
    def _encode_one(item: Raw) -> bytes | None:
        key = read_key(item)
        return None if key is None else write_key(key)


class _JsonValue(_Schemaless):
    def encode(self, items: Sequence[Raw], prefix: bytes) -> list[bytes | None]:
        try:
            return split_array(compact_array(items), items, prefix)
        except RecursionError:  # once more, to learn which item it was
            return encode_each(items, lambda item: split_array(compact_array([item]), [item], prefix)[0])


_BINARY = _Binary()
_STRING = _Text(strings_only=True)
_CODECS: dict[tuple[Format | None, Side], Codec] = {
    (Format.BINARY, "key"): _BINARY,
    (Format.BINARY, "value"): _BINARY,
    (Format.STRING, "key"): _STRING,
    (Format.STRING, "value"): _STRING,
    (Format.JSON, "key"): _JsonKey(),
    (Format.JSON, "value"): _JsonValue(),
    (None, "key"): _Text(strings_only=False),
}


def codec_for(format: Format | None, side: Side) -> Codec:
    """The codec of a schemaless format. Only a key may have no format."""
    return _CODECS[format, side]
