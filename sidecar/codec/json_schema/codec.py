"""Checks and compacts a request's items as one JSON array, so that each pass is one native call."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

from msgspec import Raw

from sidecar.codec.compact import compact_array, split_array
from sidecar.codec.json_schema.explain import Explainer
from sidecar.codec.json_schema.keywords import check
from sidecar.codec.json_schema.long_numbers import may_round_alike, refuse_long_numbers
from sidecar.codec.json_schema.nodes import Node
from sidecar.codec.json_schema.repeats import refuse_repeats, scan
from sidecar.codec.json_schema.validator import compile_batch_validator
from sidecar.codec.json_schema.wording import equal_items
from sidecar.codec.key_spelling import spell_key
from sidecar.codec.values import UNREADABLE, encode_each, in_item, too_large
from sidecar.core import NULL, Rules
from sidecar.errors import InvalidValue

MAX_VALUE_DEPTH = 126  # the library reads 127 levels, and our array is one of them


class JsonSchemaCodec:
    message_indexes: tuple[int, ...] = ()

    def __init__(self, root: Node, rules: Rules) -> None:
        title = root.source.get("title") if isinstance(root.source, dict) else None
        self.name = title if isinstance(title, str) and title else None
        self._root = root
        self._key = rules.key
        self._max_bytes = rules.max_encoded_bytes
        self._all_fit, self._has_own_keywords = compile_batch_validator(root)

    def encode(self, items: Sequence[Raw], prefix: bytes) -> list[bytes | None]:
        try:
            batch = self._checked(items)
        except (InvalidValue, *UNREADABLE) as error:
            if len(items) == 1:
                raise in_item(error, 0) from None
            # Each item has the limits to itself, so all may still pass.
            encode_each(items, lambda item: self._checked([item]))
            batch = compact_array(items)
        if self._key:
            encoded = encode_each(items, lambda item: None if item == NULL else prefix + spell_key(item))
        else:
            encoded = split_array(batch, items, prefix)
        if self._key or len(batch) + len(prefix) * len(items) > self._max_bytes:
            for index, size in enumerate(accumulate(len(payload or b"") for payload in encoded)):
                if size > self._max_bytes:
                    raise in_item(too_large(self._max_bytes), index)
        return encoded

    def _checked(self, items: Sequence[Raw]) -> bytes:
        """The items as a compact array. A refusal is explained only if there is just one item."""
        try:
            batch = compact_array(items)
            may_repeat, fractions = scan(batch)
            if may_repeat:
                if len(items) > 1:
                    raise InvalidValue("a member may be repeated")
                refuse_repeats(bytes(items[0]))
        except RecursionError:
            raise _too_deep() from None
        refuse_long_numbers(batch, fractions)
        try:
            fits = self._fit_in_time(batch, fractions) if self._has_own_keywords else self._all_fit(batch)
        except ValueError:
            raise _too_deep() from None
        if fits:
            return batch
        raise InvalidValue("an item is invalid") if len(items) > 1 else self._explainer.explain(items[0])

    def _fit_in_time(self, batch: bytes, fractions: str) -> bool:
        check.start()
        fits = self._all_fit(batch)
        check.finish()
        # Items that only seem equal may have failed a subschema whose failure let the value pass.
        if fits and check.saw_equal_numbers and may_round_alike(fractions):
            raise equal_items(long_array=True)
        return fits

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self._root)


def _too_deep() -> InvalidValue:
    return InvalidValue(f"nested too deeply; the limit is {MAX_VALUE_DEPTH} levels")
