"""uniqueItems for long arrays. The library takes quadratic time over numbers that round to one double."""

from typing import Any

import msgspec

LONG_ARRAY = 32  # items
_EXACT_IN_A_DOUBLE = 2**53
_write_sorted = msgspec.json.Encoder(order="sorted").encode


class Distinct:
    """A custom keyword. It is given exact integers but rounded fractions, and refuses when in doubt."""

    def __init__(self, parent_schema: dict[str, Any], value: object, schema_path: list[str | int]) -> None:
        pass

    def validate(self, instance: Any) -> None:
        large_integers: set[float] = set()
        large_doubles: set[float] = set()

        def level(value: object) -> object:
            """Makes 1 and 1.0 alike."""
            if type(value) is list:
                return list(map(level, value))
            if type(value) is dict:
                return {name: level(member) for name, member in value.items()}
            if type(value) is float:
                if abs(value) < _EXACT_IN_A_DOUBLE:
                    return int(value) if value.is_integer() else value
                large_doubles.add(value)
            elif type(value) is int and abs(value) >= _EXACT_IN_A_DOUBLE:
                large_integers.add(float(str(value)))  # through text, which gives infinity and not an error
            return value

        # Texts, because a sender can choose numbers whose Python hashes collide.
        texts = set(map(_write_sorted, map(level, instance)))
        if len(texts) < len(instance) or large_integers & large_doubles:
            raise ValueError("two items are equal")
