"""What can go wrong, by cause. Dialects turn a cause into their own statuses, codes and bodies."""

import json
from collections.abc import Iterable, Sequence
from enum import Enum, StrEnum, auto
from typing import Any, Self

Path = tuple[str | int, ...]


class Cause(StrEnum):
    """Each value is a label for logs and metrics."""

    BAD_JSON = auto()
    BAD_REQUEST = auto()
    BAD_RECORD = auto()
    BAD_SCHEMA = auto()
    UNKNOWN_SCHEMA = auto()
    UNKNOWN_PARTITION = auto()
    MISSING_TOKEN = auto()
    INVALID_TOKEN = auto()
    EXPIRED_TOKEN = auto()
    INVALID_SCOPE_TOKEN = auto()
    EXPIRED_SCOPE_TOKEN = auto()
    BROKER_AUTHENTICATION = auto()
    MISSING_SCOPE = auto()
    MISSING_SCOPE_IN_SCOPE_TOKEN = auto()
    FORBIDDEN = auto()
    UNKNOWN_ROUTE = auto()
    UNKNOWN_TOPIC = auto()
    WRONG_METHOD = auto()
    TOO_SLOW = auto()
    TOO_LARGE = auto()
    WRONG_MEDIA_TYPE = auto()
    IDEMPOTENCY_KEY_REUSED = auto()
    BUSY = auto()
    INTERNAL = auto()
    UNAVAILABLE = auto()
    OUTCOME_UNKNOWN = auto()

    @property
    def transient(self) -> bool:
        """Whether the same request may succeed later, with no change by its sender."""
        return self in _TRANSIENT


_TRANSIENT = {
    Cause.BROKER_AUTHENTICATION,
    Cause.BUSY,
    Cause.INTERNAL,
    Cause.UNAVAILABLE,
    Cause.OUTCOME_UNKNOWN,
}
OUTAGES = Cause.UNAVAILABLE, Cause.BROKER_AUTHENTICATION


class Option(Enum):
    """A choice that would mend a request. Each dialect names the field for it, if it has one."""

    BYTES_ENCODING = auto()
    KEY_FORMAT = auto()
    VALUE_ENCODING = auto()  # sending the value in a form that a schema can take
    VALUE_FORMAT = auto()
    VALUE_VERSION = auto()


class SidecarError(Exception):
    """A failure to tell the caller of. `problem` and `remedy` may quote a record, so they are never logged.

    Requests that shared a lookup share its error, so one is never changed: `but` makes another.
    """

    def __init__(
        self,
        problem: str,
        cause: Cause,
        *,
        remedy: str = "",
        path: Path = (),
        option: Option | None = None,
    ) -> None:
        super().__init__(problem)
        self.problem = problem
        self.cause = cause
        self.remedy = remedy
        self.path = path  # to the field at fault: from its record if `index` is set, else from the request
        self.option = option
        self.index: int | None = None  # of the record at fault
        self.batch: int | None = None  # of the batch at fault, in a request that has several
        self.others: Sequence[SidecarError] = ()  # more bad records of the same request
        self.schema: Any = None  # that the record broke; logs show only those steps of the path that it names

    def but(self, **changes: Any) -> Self:
        other = type(self).__new__(type(self), *self.args)
        vars(other).update(vars(self), **changes)
        return other

    @property
    def message(self) -> str:
        where = self.path if self.index is None else ("records", self.index, *self.path)
        text = sentence(where, self.problem, self.remedy)
        return text if self.batch is None else f"batches[{self.batch}]: {text}"

    def __str__(self) -> str:
        return self.message


class Refused(SidecarError):
    """The request is at fault, and nothing was written."""

    def __init__(
        self,
        problem: str,
        cause: Cause = Cause.BAD_REQUEST,
        *,
        remedy: str = "",
        path: Path = (),
        option: Option | None = None,
    ) -> None:
        super().__init__(problem, cause, remedy=remedy, path=path, option=option)


class BadSchema(Refused):
    """A schema that cannot be compiled."""

    def __init__(self, problem: str, *, remedy: str = "") -> None:
        super().__init__(problem, Cause.BAD_SCHEMA, remedy=remedy)


class RefusedRecord(Refused):
    """One record is at fault."""

    index: int

    def __init__(
        self,
        index: int,
        problem: str,
        cause: Cause = Cause.BAD_RECORD,
        *,
        remedy: str = "",
        path: Path = (),
        option: Option | None = None,
    ) -> None:
        super().__init__(problem, cause, remedy=remedy, path=path, option=option)
        self.index = index


class Unavailable(SidecarError):
    """A service that we need did not answer or let us in. Dialects add that nothing was written."""

    def __init__(self, problem: str, cause: Cause = Cause.UNAVAILABLE, *, remedy: str = "") -> None:
        super().__init__(problem, cause, remedy=remedy)


class StaleSchema(Unavailable):
    """The broker no longer has a schema that we had cached."""


class ConfigError(Exception):
    """Settings that the sidecar cannot start with."""


class InvalidValue(Exception):
    """A key or value that its codec refuses. The path grows as it unwinds, so good records pay nothing."""

    def __init__(
        self,
        problem: str,
        *path: str | int,
        remedy: str = "",
        option: Option | None = None,
        cause: Cause = Cause.BAD_RECORD,
    ) -> None:
        super().__init__(problem)
        self.problem = problem
        self.path = list(path)
        self.remedy = remedy
        self.option = option
        self.cause = cause
        self.index = 0  # of the item in the list given to Codec.encode

    def __str__(self) -> str:
        return sentence((), self.problem, self.remedy)

    def under(self, step: str | int) -> Self:
        self.path.insert(0, step)
        return self

    def located(self, root: str) -> str:
        return sentence((root, *self.path), self.problem, self.remedy)

    def in_record(self, index: int, *root: str) -> RefusedRecord:
        path = (*root, *self.path)
        return RefusedRecord(
            index, self.problem, self.cause, remedy=self.remedy, path=path, option=self.option
        )


def sentence(path: Path, problem: str, *remedies: str) -> str:
    text = "; ".join(filter(None, (problem, *remedies)))
    return f"{spell_path(path)}: {text}" if path else text


def spell_path(path: Path) -> str:
    return "".join(map(_spell_step, path)).removeprefix(".")


def _spell_step(step: str | int) -> str:
    if isinstance(step, int):
        return f"[{step}]"
    return f".{step}" if step.isidentifier() and len(step) <= 80 else f"[{quote(step)}]"


def quote(text: str, limit: int = 80) -> str:
    """Someone else's text, made safe and short for a message."""
    shown = json.dumps(text[:limit], ensure_ascii=False).encode(errors="backslashreplace").decode()
    return shown if len(text) <= limit else f'{shown[:-1]}..."'


def suggest(name: str, known: Iterable[str]) -> str:
    """A remedy that offers the nearest known name, or nothing if none is near."""
    from difflib import get_close_matches

    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = get_close_matches(name[:100].casefold(), by_folded, n=1)
    return f"did you mean {quote(by_folded[nearest[0]])}?" if nearest else ""
