"""Joining the parallel lists that records travel in, and cutting the result apart again."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, TypeVar

from msgspec.structs import replace

from sidecar.core import Batch, HeaderColumns, Headers, Messages, Receipt

Records = TypeVar("Records", Batch, Messages)

_flatten = chain.from_iterable


def joined(parts: list[Records]) -> Records:
    """The records of all, in order. What is not by record comes from the first."""
    if len(parts) == 1:
        return parts[0]
    whole = replace(
        parts[0],
        keys=list(_flatten([part.keys for part in parts])),
        values=list(_flatten([part.values for part in parts])),
        size=sum([part.size for part in parts]),
    )
    whole.partitions = _column(parts, [part.partitions for part in parts], None)
    whole.timestamps = _column(parts, [part.timestamps for part in parts], None)
    whole.headers = _joined_headers(parts)
    return whole


def _joined_headers(parts: list[Records]) -> Sequence[Headers] | None:
    tables = [part.headers.columns for part in parts if type(part.headers) is HeaderColumns]
    if len(tables) < len(parts) or len(set(map(tuple, tables))) > 1:
        return _column(parts, [part.headers for part in parts], [])
    return HeaderColumns({name: list(_flatten([each[name] for each in tables])) for name in tables[0]})


def _column(parts: list[Records], columns: list[Sequence[Any] | None], blank: object) -> list[Any] | None:
    if not any(columns):
        return None
    return list(
        _flatten([own or [blank] * len(part.values) for part, own in zip(parts, columns, strict=True)])
    )


def messages_between(messages: Messages, start: int, end: int) -> Messages:
    """The size stays as it was, an upper bound."""
    return Messages(
        messages.topic,
        messages.keys[start:end],
        messages.values[start:end],
        messages.partitions and messages.partitions[start:end],
        messages.headers and messages.headers[start:end],
        messages.timestamps and messages.timestamps[start:end],
        messages.key_schema,
        messages.value_schema,
        messages.size,
    )


def receipt_between(receipt: Receipt, start: int, end: int) -> Receipt:
    failures = receipt.failures
    return Receipt(
        receipt.partitions[start:end],
        receipt.offsets[start:end],
        {at - start: failures[at] for at in range(start, end) if at in failures} if failures else {},
        receipt.timestamps and receipt.timestamps[start:end],
        receipt.message_ids and receipt.message_ids[start:end],
        receipt.stored,
    )


def count_headers(headers: Sequence[Headers]) -> int:
    return sum(map(len, headers.columns.values() if type(headers) is HeaderColumns else headers))
