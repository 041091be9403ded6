"""The google.protobuf messages that have a JSON form of their own."""

import re
from contextlib import suppress

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.descriptor_pool import DescriptorPool

from sidecar.codec import scalars
from sidecar.codec.protobuf.readers import NULL_VALUE
from sidecar.codec.values import expected
from sidecar.errors import InvalidValue, quote

WRAPPERS = frozenset(
    f"{kind}Value"
    for kind in ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")
)
_FIELDS = {name: ["value"] for name in WRAPPERS} | {
    "Any": ["type_url", "value"],
    "Duration": ["seconds", "nanos"],
    "FieldMask": ["paths"],
    "ListValue": ["values"],
    "Struct": ["fields"],
    "Timestamp": ["seconds", "nanos"],
    "Value": ["null_value", "number_value", "string_value", "bool_value", "struct_value", "list_value"],
}

_FIRST_SECOND, _LAST_SECOND = -62_135_596_800, 253_402_300_799
_LONGEST_SECONDS = 315_576_000_000
_DURATION = re.compile(r"(-?)([0-9]{1,20})(?:\.([0-9]+))?s").fullmatch
_MASK_PATH = re.compile(r"(?:[A-Za-z0-9]++|\*)(?:\.(?:[A-Za-z0-9]++|\*))*+").fullmatch
_CAPITAL = re.compile("[A-Z]")


def special_form(message: Descriptor | None) -> str | None:
    """The short name of a message that has such a form. A namesake with other fields has none."""
    if message is None or message.full_name != f"google.protobuf.{message.name}":
        return None
    return message.name if _FIELDS.get(message.name) == [field.name for field in message.fields] else None


def takes_null(field: FieldDescriptor) -> bool:
    """Whether null is a value of the field, and does not just leave it unset."""
    if field.is_repeated:
        return False
    if field.enum_type is not None:
        return field.enum_type.full_name == NULL_VALUE
    return special_form(field.message_type) == "Value"


def read_timestamp(value: object) -> tuple[int, int]:
    what = "an RFC 3339 timestamp"
    seconds, nanos = divmod(scalars.read_timestamp(value, what), scalars.NANOS_PER_SECOND)
    if not _FIRST_SECOND <= seconds <= _LAST_SECOND:
        raise expected(what, value, "in UTC it must lie in the years 1 to 9999")
    return seconds, nanos


def read_duration(value: object) -> tuple[int, int]:
    match = _DURATION(value) if type(value) is str else None
    if match is None:
        raise expected("a duration", value, 'write it in seconds, like "1.5s"')
    minus, whole, fraction = match.groups("")
    seconds, nanos = int(whole), int(fraction[:9].ljust(9, "0"))
    if seconds > _LONGEST_SECONDS:
        raise expected(f"a duration of at most {_LONGEST_SECONDS} seconds", value)
    return (-seconds, -nanos) if minus else (seconds, nanos)


def read_field_mask(value: object) -> list[str]:
    if type(value) is str:
        paths = value.split(",") if value else []
        if all(map(_MASK_PATH, paths)):
            return [_CAPITAL.sub(r"_\g<0>", path).lower() for path in paths]
    raise expected("a field mask", value, 'write lowerCamelCase paths, like "user.displayName,photo"')


def read_any(value: dict[str, object], pool: DescriptorPool) -> tuple[str, Descriptor]:
    """Takes "@type" out of an Any, and finds the message that it names among the schema's own."""
    if "@type" not in value:
        raise InvalidValue('an Any needs the member "@type", like "type.googleapis.com/shop.Item"')
    url = value.pop("@type")
    if type(url) is not str or "/" not in url:
        raise expected('a type URL like "type.googleapis.com/shop.Item"', url).under("@type")
    name = url.rpartition("/")[2]
    with suppress(KeyError):
        message = pool.FindMessageTypeByName(name)
        if message.full_name == name:  # the pool stops reading a name at a NUL
            return url, message
    raise InvalidValue(f"the schema neither declares nor imports a message {quote(name)}", "@type")
