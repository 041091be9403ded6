"""Reads back the keys and values that the sidecar writes, for consumers to import.

decoder = Decoder("http://registry:8081", schemas="schemas")
value = decoder.value(message.value(), message.headers(), message.topic())
print(value.error or value.data)
"""

from collections.abc import Iterable
from pathlib import Path
from threading import Lock

from sidecar.codec.values import UNREADABLE, read_exact_json
from sidecar.config import RegistrySettings
from sidecar.config.oauth import OAuthSettings
from sidecar.core import SCHEMALESS, Format, Schema, Side
from sidecar.decoder.decoded import Decoded
from sidecar.decoder.readers import Readers
from sidecar.errors import Refused, Unavailable
from sidecar.framing import FRAMINGS, Framed
from sidecar.schemas.folder import SchemaFolder, load_folder

__all__ = ["Decoded", "Decoder", "OAuthSettings", "RegistrySettings", "Unavailable"]

RecordHeaders = Iterable[tuple[str, bytes | None]] | None


class Decoder:
    """Decodes any framing, with schemas from a registry, a schema folder, or the record's own headers.

    A record that cannot be read gives a `Decoded` with an `error`. Only a registry that does not answer
    raises, with `Unavailable`: that record is probably sound, so read it again instead of passing over it.

    `key_format` and `value_format` ("string", "json" or "binary") say that a side has no schema. Without them
    its format is told from its bytes, and binary data that starts with a zero byte is taken for an id.

    A registry with contexts has the same id in each, and the record's `topic` tells which is meant.

    Threads may share a decoder. Nothing needs closing.
    """

    def __init__(
        self,
        registry: str | RegistrySettings | None = None,
        schemas: str | Path | SchemaFolder | None = None,
        *,
        key_format: str | None = None,
        value_format: str | None = None,
    ) -> None:
        self._readers = Readers(
            registry if isinstance(registry, RegistrySettings) else RegistrySettings(url=registry),
            schemas if isinstance(schemas, SchemaFolder) else load_folder(schemas),
        )
        self._formats = {"key": _schemaless_format(key_format), "value": _schemaless_format(value_format)}
        self._lock = Lock()

    def key(self, data: bytes | None, headers: RecordHeaders = None, topic: str | None = None) -> Decoded:
        return self.decode("key", data, headers, topic=topic)

    def value(self, data: bytes | None, headers: RecordHeaders = None, topic: str | None = None) -> Decoded:
        return self.decode("value", data, headers, topic=topic)

    def decode(
        self,
        side: Side,
        data: bytes | None,
        headers: RecordHeaders = None,
        schema: Schema | None = None,
        topic: str | None = None,
    ) -> Decoded:
        """Give `schema` for a payload with no prefix, whose schema the broker names, as Pulsar does."""
        decoded = Decoded(data)
        if data is None:
            return decoded
        try:
            with self._lock:
                if schema is not None and schema.format not in SCHEMALESS:
                    self._readers.of(schema).read(Framed("", data), decoded)
                elif format := schema.format if schema else self._formats[side]:
                    _read_as(format, decoded, data)
                else:
                    self._read_framed(side, decoded, data, headers, topic)
        except (ValueError, Refused) as error:
            decoded.error = str(error)
        return decoded

    def _read_framed(
        self, side: Side, decoded: Decoded, data: bytes, headers: RecordHeaders, topic: str | None
    ) -> None:
        by_name = dict(headers or ())
        for framing in FRAMINGS.values():
            if framed := framing.read(data, by_name, side):
                decoded.framing, decoded.fingerprint = framed.framing, framed.fingerprint.hex() or None
                reader = self._readers.named_by(framed, topic and f"{topic}-{side}")
                return reader.read(framed, decoded)
        return _read_unframed(side, decoded, data)


def _schemaless_format(name: str | None) -> Format | None:
    if name is not None and name.upper() not in SCHEMALESS:
        raise ValueError(f"a schemaless format is string, json or binary, not {name!r}")
    return None if name is None else Format(name.upper())


def _read_as(format: Format, decoded: Decoded, data: bytes) -> None:
    decoded.format = format
    try:
        if format is Format.JSON:
            decoded.data = read_exact_json(data)
        else:
            decoded.data = data.decode() if format is Format.STRING else data
    except (UnicodeDecodeError, *UNREADABLE):
        raise ValueError(f"the bytes are not {'JSON' if format is Format.JSON else 'UTF-8 text'}") from None


def _read_unframed(side: Side, decoded: Decoded, data: bytes) -> None:
    # A key such as 123 is nearly always text, and the text `null` must not pass for a tombstone.
    may_be_json = data.startswith((b"{", b"[")) if side == "key" else data.strip() != b"null"
    for format in (Format.JSON, Format.STRING) if may_be_json else (Format.STRING,):
        try:
            return _read_as(format, decoded, data)
        except ValueError:
            continue
    return _read_as(Format.BINARY, decoded, data)
