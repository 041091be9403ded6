"""What the generated functions share during one call of `encode`."""

from collections.abc import Callable
from typing import Any

from sidecar.codec.avro.errors import FatalValueError
from sidecar.errors import InvalidValue

MAX_FILLED_BYTES = 32 * 2**20


class State:
    # Class attributes, so that making one for each call costs next to nothing.
    filled_bytes = 0
    # While a union tries more than one branch: what each union inside made of each value.
    outcomes: dict[tuple[object, int], bytes | InvalidValue] | None = None

    def fill(self, size: int) -> None:
        """Counts defaults, with which a small request could otherwise fill the memory."""
        self.filled_bytes += size
        if self.filled_bytes > MAX_FILLED_BYTES:
            raise FatalValueError(
                f"the defaults of missing fields would add too much to this request (the limit is about "
                f"{MAX_FILLED_BYTES >> 20} MiB); send fewer records at a time"
            )


# A value, the state, and how many records and collections are around the value.
Writer = Callable[[Any, State, int], bytes]
