"""Checks and compacts a request's items as one JSON array, so that each pass is one native call."""

from collections.abc import Sequence
from functools import cached_property

from msgspec import Raw

from sidecar.codec.compact import compact_array, split_array
from sidecar.codec.json_schema.explain import Explainer
from sidecar.codec.json_schema.nodes import Node
from sidecar.codec.json_schema.repeats import may_repeat, refuse_repeats
from sidecar.codec.json_schema.validator import compile_batch_validator
from sidecar.codec.key_spelling import spell_key
from sidecar.codec.values import encode_each
from sidecar.core import NULL
from sidecar.errors import InvalidValue

MAX_VALUE_DEPTH = 126  # the library reads 127 levels, and our array is one of them


class JsonSchemaCodec:
    message_indexes: tuple[int, ...] = ()

    def __init__(self, root: Node, *, key: bool) -> None:
        title = root.source.get("title") if isinstance(root.source, dict) else None
        self.name = title if isinstance(title, str) and title else None
        self._root = root
        self._key = key
        self._all_fit = compile_batch_validator(root)

    def encode(self, items: Sequence[Raw], prefix: bytes) -> list[bytes | None]:
        try:
            batch = compact_array(items)
            sound = self._all_fit(batch) and not may_repeat(batch)
        except (ValueError, RecursionError):
            sound = False
        if not sound:
            encode_each(items, self._refuse_if_faulty)
        if self._key:
            return encode_each(items, lambda item: None if item == NULL else prefix + spell_key(item))
        return split_array(batch, items, prefix)

    def _refuse_if_faulty(self, item: Raw) -> None:
        try:
            batch = compact_array([item])
            fits = self._all_fit(batch)
        except (ValueError, RecursionError):
            raise InvalidValue(f"nested too deeply; the limit is {MAX_VALUE_DEPTH} levels") from None
        if may_repeat(batch):
            refuse_repeats(bytes(item))
        if not fits:
            raise self._explainer.explain(item)

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self._root)
