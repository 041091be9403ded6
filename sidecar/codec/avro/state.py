"""What the generated functions share during one call of `encode`."""

from collections.abc import Callable
from typing import Any

from sidecar.codec.avro.errors import FatalValueError
from sidecar.codec.values import too_large
from sidecar.errors import Cause, InvalidValue

# Each optional field takes time, though `{}` leaves out hundreds in two bytes and each may write nothing.
_MAX_OPTIONAL_FIELDS = 2**21  # about 0.2 s of CPU, for which the event loop stands still


class State:
    """Made for every call, so it has no `__init__`: whoever makes one sets the first three attributes."""

    limit: int  # on the call's output, in bytes
    room: int  # what is left of the limit: exact between items, and within one lessened by `spend`
    saw_zero: bool  # in a float or a double, where it may have been sent as -0
    optional_fields = 0
    # While a union tries more than one branch: what each union inside it made of each object, and their size.
    outcomes: dict[tuple[object, int], bytes | InvalidValue] | None = None
    outcome_bytes = 0

    def spend(self, size: int, optional_fields: int = 0) -> None:
        """Counts output that the size of the JSON does not bound, such as defaults."""
        self.room -= size
        if self.room < 0:
            raise self.too_large()
        self.optional_fields += optional_fields
        if self.optional_fields > _MAX_OPTIONAL_FIELDS and self.optional_fields > self.limit // 16:
            raise FatalValueError(
                f"it has over {max(_MAX_OPTIONAL_FIELDS, self.limit // 16)} optional fields, "
                "sent or left out",
                remedy="split it up, or raise limits.max_body_bytes",
                cause=Cause.TOO_LARGE,
            )

    def too_large(self) -> FatalValueError:
        error = too_large(self.limit)
        return FatalValueError(error.problem, remedy=error.remedy, cause=error.cause)


# A value, the state, and how many records and collections are around the value.
Writer = Callable[[Any, State, int], bytes]
