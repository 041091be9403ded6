"""What every dialect says of a record that failed."""

from collections.abc import Mapping
from typing import Any

import msgspec

from sidecar.core import Failure, Outcome, Receipt, Reply, Stage
from sidecar.dialects.statuses import STATUSES, combined_status
from sidecar.errors import Cause, Option, SidecarError, sentence

_CODES = {
    Cause.BROKER_AUTHENTICATION: 40101,
    Cause.FORBIDDEN: 40301,
    Cause.UNAVAILABLE: 50003,
    Cause.BUSY: 50003,
    Cause.OUTCOME_UNKNOWN: 50003,
}

_encode = msgspec.json.Encoder().encode


def worded(error: SidecarError, fields: Mapping[Option, str]) -> str:
    """With the dialect's own way to make the choice that would mend the request, if it has one."""
    hint = fields.get(error.option) if error.option else None
    return sentence((), error.message, hint or "")


def every_error(error: SidecarError, fields: Mapping[Option, str]) -> dict[str, object]:
    """For a refusal's body, where more than one record is bad."""
    return {"errors": [worded(each, fields) for each in (error, *error.others)]} if error.others else {}


def dead_letters(outcome: Outcome) -> list[dict[str, object]]:
    letters = (outcome.dead_letters or {}).items()
    return [{"index": index, "topic": letter.topic, "reason": letter.reason} for index, letter in letters]


def status_of(outcomes: list[Outcome]) -> int:
    if outcomes[0].stage is Stage.ACCEPTED:
        return 202
    for outcome in outcomes:
        if outcome.receipt is not None and outcome.receipt.failures:
            return combined_status([outcome.receipt for outcome in outcomes if outcome.receipt])
    return 200


def one_each(answer: dict[str, Any], status: int, content_type: str = "application/json") -> list[Reply]:
    """From the answer for several records that all succeeded, the reply for each alone."""
    if "records" in answer:  # they have no positions
        return [Reply(status, _encode(answer | {"records": 1}), content_type)] * int(answer["records"])
    replies = []
    for position in answer["offsets"]:
        answer["offsets"] = [position]
        replies.append(Reply(status, _encode(answer), content_type))
    return replies


def error_code(failure: Failure) -> int:
    return _CODES.get(failure.cause, 50002)


def outcome_name(failure: Failure) -> str:
    """The originals' codes do not say whether it is safe to resend."""
    return "unknown" if failure.cause is Cause.OUTCOME_UNKNOWN else "not_written"


def summary(receipt: Receipt) -> Failure:
    """The failure that the caller most needs to hear of, with its record named."""
    index = min(receipt.failures, key=lambda i: (receipt.failures[i].cause is Cause.UNAVAILABLE, i))
    failure, total = receipt.failures[index], len(receipt.offsets)
    if (
        len(receipt.failures) == total
        and len(set(receipt.failures.values())) == 1
        and STATUSES[failure.cause] != 400
        and failure.cause is not Cause.TOO_LARGE
    ):
        if STATUSES[failure.cause] == 503:
            return Failure(failure.cause, sentence((), failure.message, "nothing was written"))
        return failure
    written = total - len(receipt.failures)
    return Failure(
        failure.cause, f"records[{index}]: {failure.message} ({written} of {total} records were written)"
    )
