"""Makes up JSON values for a message, for example requests and load tests."""

from base64 import b64encode
from datetime import UTC, datetime, timedelta
from functools import partial
from random import Random

from google.protobuf.descriptor import Descriptor, FieldDescriptor

from sidecar.codec.protobuf.descriptors import is_map, messages_of
from sidecar.codec.protobuf.readers import NULL_VALUE, Members
from sidecar.codec.protobuf.well_known import WRAPPERS, special_form
from sidecar.core import Rules, Schema
from sidecar.samples import Sampler
from sidecar.samples.text import WORDS, sample_text

# Past either limit, only required messages are added, so that a recursive schema gives a small sample.
_FULL_DEPTH = 4
_FULL_MESSAGES = 30
# Past these limits even required messages are left empty: a message that requires itself has no valid value.
_MAX_DEPTH = 100
_MAX_MESSAGES = 2000

_FIRST_MOMENT = datetime(2026, 1, 1, tzinfo=UTC)
_64_BITS = FieldDescriptor.CPPTYPE_INT64, FieldDescriptor.CPPTYPE_UINT64
# Bounds that google/type's dates and times, and fields named like theirs, must keep.
_RANGES = {
    "year": (2020, 2030),
    "month": (1, 12),
    "day": (1, 28),
    "hours": (0, 23),
    "minutes": (0, 59),
    "seconds": (0, 59),
}


def compile_sampler(schema: Schema, rules: Rules) -> Sampler:
    return partial(sample, messages_of(schema).named(rules.message)[0])


def sample(message: Descriptor, random: Random) -> object:
    return _Sample(random).message(message, "", 0)


class _Sample:
    def __init__(self, random: Random) -> None:
        self._random = random
        self._messages = 0

    def message(self, message: Descriptor, name: str, depth: int) -> object:
        if form := special_form(message):
            return self._special(message, form, name)
        self._messages += 1
        if depth >= _MAX_DEPTH or self._messages > _MAX_MESSAGES:
            return {}
        chosen = {oneof: self._random.choice(list(oneof.fields)) for oneof in message.oneofs}
        members = {}
        for field, spellings in Members(message).spellings.items():
            if field.containing_oneof and chosen[field.containing_oneof] is not field:
                continue
            crowded = depth >= _FULL_DEPTH or self._messages > _FULL_MESSAGES
            if field.is_required or not (crowded and field.message_type):
                members[spellings[0]] = self._field(field, depth)
        return members

    def _field(self, field: FieldDescriptor, depth: int) -> object:
        if not field.is_repeated:
            return self._value(field, field.name, depth)
        count = range(self._random.randint(1, 3))
        if field.message_type and is_map(field):
            key, value = field.message_type.fields
            return {
                str(self._value(key, "", depth)).lower(): self._value(value, field.name, depth) for _ in count
            }
        return [self._value(field, field.name, depth) for _ in count]

    def _value(self, field: FieldDescriptor, name: str, depth: int) -> object:
        random = self._random
        if field.message_type:
            return self.message(field.message_type, name, depth + 1)
        if enum := field.enum_type:
            # By convention the first value means "unspecified".
            names = [known.name for known in enum.values]
            return None if enum.full_name == NULL_VALUE else random.choice(names[1:] or names)
        if field.type == field.TYPE_STRING:
            return sample_text("", name.lower(), random)
        if field.type == field.TYPE_BYTES:
            return b64encode(random.randbytes(random.randint(4, 12))).decode()
        if field.type == field.TYPE_BOOL:
            return random.random() < 0.5
        if field.type in (field.TYPE_DOUBLE, field.TYPE_FLOAT):
            return random.randint(1, 8999) / 100
        if field.cpp_type in _64_BITS and name.endswith(("_at", "At", "time", "Time", "timestamp")):
            return int(self._moment().timestamp() * 1000)
        return random.randint(*_RANGES.get(name, (1, 1_000_000 if field.cpp_type in _64_BITS else 500)))

    def _special(self, message: Descriptor, form: str, name: str) -> object:
        if form in WRAPPERS:
            return self._value(message.fields[0], name, 0)
        word = self._random.choice(WORDS)
        number = self._random.randint(1, 500)
        forms: dict[str, object] = {
            "Any": {},
            "Duration": f"{number / 4}s",
            "FieldMask": word,
            "ListValue": [word, number],
            "Struct": {word: number},
            "Timestamp": f"{self._moment():%Y-%m-%dT%H:%M:%SZ}",
            "Value": word,
        }
        return forms[form]

    def _moment(self) -> datetime:
        return _FIRST_MOMENT + timedelta(seconds=self._random.randrange(365 * 86_400))
