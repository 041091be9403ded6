"""HTTP statuses, which mean the same in every dialect unless it has its own for a cause."""

from sidecar.core import Receipt
from sidecar.errors import Cause

STATUSES = {
    Cause.BAD_JSON: 400,
    Cause.BAD_REQUEST: 400,
    Cause.BAD_RECORD: 400,
    Cause.BAD_SCHEMA: 400,
    Cause.UNKNOWN_SCHEMA: 400,
    Cause.UNKNOWN_PARTITION: 400,
    Cause.MISSING_TOKEN: 401,
    Cause.INVALID_TOKEN: 401,
    Cause.EXPIRED_TOKEN: 401,
    Cause.INVALID_SCOPE_TOKEN: 401,
    Cause.EXPIRED_SCOPE_TOKEN: 401,
    Cause.MISSING_SCOPE: 403,
    Cause.MISSING_SCOPE_IN_SCOPE_TOKEN: 403,
    Cause.FORBIDDEN: 403,
    Cause.UNKNOWN_ROUTE: 404,
    Cause.UNKNOWN_TOPIC: 404,
    Cause.WRONG_METHOD: 405,
    Cause.TOO_SLOW: 408,
    Cause.TOO_LARGE: 413,
    Cause.WRONG_MEDIA_TYPE: 415,
    Cause.IDEMPOTENCY_KEY_REUSED: 422,
    Cause.BUSY: 429,
    Cause.INTERNAL: 500,
    Cause.UNAVAILABLE: 503,
    Cause.BROKER_AUTHENTICATION: 503,  # the login is the sidecar's own, and callers take a 401 as final
    Cause.OUTCOME_UNKNOWN: 504,
}


def combined_status(receipts: list[Receipt]) -> int:
    statuses = [STATUSES[failure.cause] for receipt in receipts for failure in receipt.failures.values()]
    if not statuses:
        return 200
    if 504 in statuses:
        return 504
    if len(statuses) < sum(len(receipt.offsets) for receipt in receipts):
        return 500
    return min(statuses) if min(statuses) < 500 else 503
