"""What is kept for an idempotency key, and what a store of keys must do."""

from collections.abc import Awaitable
from typing import Protocol

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from sidecar.core import Failure, Receipt, Reply
from sidecar.errors import Cause, Refused

NO_ENTRY = b""


class StoredReceipt(Struct, array_like=True, gc=False):
    partitions: list[int]
    offsets: list[int]
    failures: dict[int, tuple[Cause, str]]
    timestamps: list[int] | None
    message_ids: list[str] | None
    stored: bool

    @classmethod
    def of(cls, receipt: Receipt) -> "StoredReceipt":
        failures = {index: (failure.cause, failure.message) for index, failure in receipt.failures.items()}
        return cls(
            receipt.partitions,
            receipt.offsets,
            failures,
            receipt.timestamps,
            receipt.message_ids,
            receipt.stored,
        )

    def receipt(self) -> Receipt:
        failures = {index: Failure(*failure) for index, failure in self.failures.items()}
        return Receipt(
            self.partitions, self.offsets, failures, self.timestamps, self.message_ids, self.stored
        )


class Entry(Struct, array_like=True, gc=False):
    """Stored by position, so a new field goes last and has a default."""

    digest: bytes
    first_seen_ms: int
    sending: bool = False  # records that `receipts` does not show as written may be with the broker
    status: int = 0  # of the reply; 0 while nothing is written
    body: bytes = b""
    content_type: str = "application/json"
    receipts: list[StoredReceipt] | None = None  # kept only while some record has no position
    # For other replicas: when to stop waiting for the attempt that is under way, and which one that is.
    busy_until: float = 0
    attempt: bytes = b""

    def reply(self) -> Reply:
        return Reply(self.status, self.body, self.content_type)

    def packed(self) -> bytes:
        """Without its last four fields where they are as usual, which saves a fifth of the journal."""
        fields = astuple(self)
        return pack(fields[:5] if fields[5:] == _USUAL_ENDING else fields)


_USUAL_ENDING = astuple(Entry(b"", 0))[5:]
pack = msgspec.msgpack.Encoder().encode
unpack_entry = msgspec.msgpack.Decoder(Entry).decode


class Change(Struct, gc=False):
    key: bytes  # 16 bytes of a hash
    entry: bytes
    replaces: tuple[bytes, ...]  # the entries that it may take the place of, NO_ENTRY among them


def no_room(problem: str) -> Refused:
    return Refused(
        f"there is no room for another Idempotency-Key: {problem}",
        Cause.BUSY,
        remedy="nothing was written, and room returns as keys reach idempotency.max_age",
    )


class KeyStore(Protocol):
    """Keeps each entry for idempotency.max_age. A process makes one attempt with a key at a time."""

    shared: bool  # with other processes, so that `replaces` matters

    def surely_lacks(self, key: bytes) -> bool:
        """True only if `find` would give NO_ENTRY."""

    def find(self, key: bytes) -> Awaitable[bytes]:
        """The entry, or NO_ENTRY. Raises if it cannot tell, or has no room for a key that it lacks."""

    def claim(self, changes: list[Change]) -> Awaitable[bool]:
        """False if another process got there first. If it raises, the changes may or may not be made."""

    def settle(self, changes: list[Change]) -> Awaitable[object]:
        """Never raises: what cannot be stored now is stored as soon as it can be."""

    def held_bytes(self) -> int: ...

    async def close(self) -> None: ...
