"""Structs for msgspec to read a message's members into, which is faster than making and searching a dict.

Only the members are sorted out here. Their values stay as JSON has them, for the writers to check.
"""

import re
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from msgspec import UNSET, defstruct

from sidecar.codec.protobuf.descriptors import is_map
from sidecar.codec.protobuf.readers import Members
from sidecar.codec.protobuf.well_known import special_form, takes_null

_MAX_SLOTS = 48  # each slot takes memory even in the Struct of an empty object
_MAX_MESSAGES = 100  # which also bounds how deep msgspec's types nest
_PLAIN_NAME = re.compile(r'[^"\\\x00-\x1f]+').fullmatch  # msgspec takes no other member name


def slot(field: FieldDescriptor, spelling: int) -> str:
    return f"field_{field.number}_{spelling}"


class Shapes:
    """A message that is wide, well-known or met too late has no shape, and is read as plain JSON."""

    def __init__(self, root: Descriptor, ignore_unknown_fields: bool) -> None:
        self._ignore_unknown_fields = ignore_unknown_fields
        self._structs: dict[Descriptor, type | None] = {}
        self.shaped_fields: set[FieldDescriptor] = set()  # whose messages are Structs, within a Struct
        self.most_slots = 0
        self.root = self._struct(root)

    def _struct(self, message: Descriptor) -> type | None:
        if message in self._structs or len(self._structs) >= _MAX_MESSAGES or special_form(message):
            return self._structs.get(message)
        self._structs[message] = None  # for a message that holds itself
        spellings = Members(message).spellings
        # Slots in the order that members usually come in are found soonest.
        slots = [
            (slot(field, spelling), field, names[spelling])
            for spelling in (0, 1)
            for field, names in spellings.items()
            if spelling < len(names)
        ]
        if len(slots) <= _MAX_SLOTS and all(_PLAIN_NAME(name) for _, _, name in slots):
            self.most_slots = max(self.most_slots, len(slots))
            types = {field: self._type(field) for field in spellings}
            # Null means absent, unless it is a value or could hide a field given in both spellings.
            absent = {f: UNSET if takes_null(f) or len(names) > 1 else None for f, names in spellings.items()}
            self._structs[message] = defstruct(
                "Message",
                [(attribute, types[field], absent[field]) for attribute, field, _ in slots],
                rename={attribute: name for attribute, _, name in slots},
                forbid_unknown_fields=not self._ignore_unknown_fields,
                gc=False,
            )
        return self._structs[message]

    def _type(self, field: FieldDescriptor) -> Any:
        held = field.message_type.fields[1] if field.message_type and is_map(field) else field
        struct: Any = held.message_type and self._struct(held.message_type)
        if struct is None:
            return Any
        self.shaped_fields.add(field)
        if field.is_repeated:
            return (list[struct] if held is field else dict[str, struct]) | None
        return struct | None
