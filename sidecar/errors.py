"""What can go wrong, by cause. Dialects turn a cause into their own codes and bodies."""

import json
from collections.abc import Iterable
from enum import Enum


class Cause(Enum):
    """Each value is a label for logs and metrics, and the HTTP status unless a dialect has its own."""

    BAD_JSON = "bad_json", 400
    BAD_REQUEST = "bad_request", 400
    BAD_RECORD = "bad_record", 400
    BAD_SCHEMA = "bad_schema", 400
    UNKNOWN_SCHEMA = "unknown_schema", 400
    UNKNOWN_PARTITION = "unknown_partition", 400
    MISSING_TOKEN = "missing_token", 401
    INVALID_TOKEN = "invalid_token", 401
    EXPIRED_TOKEN = "expired_token", 401
    INVALID_SCOPE_TOKEN = "invalid_scope_token", 401
    EXPIRED_SCOPE_TOKEN = "expired_scope_token", 401
    BROKER_AUTHENTICATION = "broker_authentication", 401
    MISSING_SCOPE = "missing_scope", 403
    MISSING_SCOPE_IN_SCOPE_TOKEN = "missing_scope_in_scope_token", 403
    FORBIDDEN = "forbidden", 403
    UNKNOWN_ROUTE = "unknown_route", 404
    UNKNOWN_TOPIC = "unknown_topic", 404
    WRONG_METHOD = "wrong_method", 405
    TOO_SLOW = "too_slow", 408
    TOO_LARGE = "too_large", 413
    WRONG_MEDIA_TYPE = "wrong_media_type", 415
    IDEMPOTENCY_KEY_REUSED = "idempotency_key_reused", 422
    BUSY = "busy", 429
    INTERNAL = "internal", 500
    UNAVAILABLE = "unavailable", 503
    OUTCOME_UNKNOWN = "outcome_unknown", 504

    def __init__(self, label: str, status: int) -> None:
        self.label = label
        self.status = status


class SidecarError(Exception):
    """A failure with a message for the caller. The message may quote a record, so it is never logged."""

    def __init__(self, message: str, cause: Cause) -> None:
        super().__init__(message)
        self.message = message
        self.cause = cause


class Refused(SidecarError):
    """The request is at fault, and nothing was written."""

    def __init__(self, message: str, cause: Cause = Cause.BAD_REQUEST) -> None:
        super().__init__(message, cause)


class BadSchema(Refused):
    """A schema that cannot be compiled."""

    def __init__(self, message: str) -> None:
        super().__init__(message, Cause.BAD_SCHEMA)


class RefusedRecord(Refused):
    """One record is at fault. `problem` starts with the rest of its path, as in `.value.qty: expected...`."""

    def __init__(self, index: int, problem: str, cause: Cause = Cause.BAD_RECORD) -> None:
        super().__init__(f"records[{index}]{problem}", cause)
        self.index = index
        self.problem = problem


class Unavailable(SidecarError):
    """A service that we need did not answer, and nothing was written."""

    def __init__(self, message: str) -> None:
        super().__init__(message, Cause.UNAVAILABLE)


class ConfigError(Exception):
    """Settings that the sidecar cannot start with."""


class Misfit(Exception):
    """A key or value that its codec refuses. The path grows as it unwinds, so good records pay nothing."""

    def __init__(self, problem: str, *path: str | int) -> None:
        super().__init__(problem)
        self.problem = problem
        self.path = list(path)
        self.index = 0  # of the item in the list given to Codec.encode

    def under(self, step: str | int) -> "Misfit":
        self.path.insert(0, step)
        return self

    def located(self, root: str) -> str:
        return f"{root}{''.join(map(_spell_step, self.path))}: {self.problem}"


def _spell_step(step: str | int) -> str:
    if isinstance(step, int):
        return f"[{step}]"
    return f".{step}" if step.isidentifier() and len(step) <= 80 else f"[{quote(step)}]"


def quote(text: str, limit: int = 80) -> str:
    """Someone else's text, made safe and short for a message."""
    shown = json.dumps(text[:limit], ensure_ascii=False).encode(errors="backslashreplace").decode()
    return shown if len(text) <= limit else f'{shown[:-1]}..."'


def suggest(name: str, known: Iterable[str]) -> str:
    """A clause that offers the nearest known name, or nothing if none is near."""
    from difflib import get_close_matches

    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = get_close_matches(name[:100].casefold(), by_folded, n=1)
    return f"; did you mean {quote(by_folded[nearest[0]])}?" if nearest else ""
