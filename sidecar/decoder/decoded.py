"""What the decoder gives for one key or value."""

from dataclasses import dataclass, field
from typing import Any

from sidecar.core import Format, Schema


@dataclass(slots=True)
class Decoded:
    raw: bytes | None  # as on the topic; None for a tombstone or an absent key
    error: str | None = None
    framing: str | None = None  # as the topic setting spells it
    format: Format | None = None
    schema: Schema | None = field(default=None, repr=False)
    fingerprint: str | None = None  # in hex, in the prefix's byte order
    message: str | None = None  # a Protobuf message's full name
    _data: Any = None

    @property
    def data(self) -> Any:
        """Raises ValueError if there is an `error`, so that a bad record cannot pass for a tombstone."""
        if self.error is not None:
            raise ValueError(self.error)
        return self._data

    @data.setter
    def data(self, data: Any) -> None:
        self._data = data
