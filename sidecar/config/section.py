"""What every group of settings is made of."""

from typing import Annotated

from msgspec import Meta, Struct

MIB = 1024 * 1024

Port = Annotated[int, Meta(ge=0, le=65535)]
Count = Annotated[int, Meta(ge=1)]
Age = Annotated[float, Meta(ge=0, le=31_536_000)]
Seconds = Annotated[float, Meta(gt=0, le=86_400)]


class Section(Struct, frozen=True):
    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"  # sections hold passwords
