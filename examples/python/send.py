"""Publishes one payment, and retries without doubling it. With `sidecar dev` running: python3 send.py"""

import json
import os
import random
import sys
import time
import uuid
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import urlsplit

PRODUCER_URL = urlsplit(os.environ.get("PRODUCER_URL", "http://127.0.0.1:8082/producers"))
ATTEMPT_SECONDS = 30  # above the sidecar's delivery timeout
GIVE_UP_SECONDS = 300  # below the time for which it keeps a key


class Refused(Exception):
    """Nothing was written. Fix the request."""


class Unconfirmed(Exception):
    """The records may be written. Send them again only with the same key and body."""


def publish(topic: str, key: str, body: bytes) -> str:
    deadline, backoff, in_doubt = time.monotonic() + GIVE_UP_SECONDS, 0.2, False
    while True:
        try:
            status, retry_after, answer = post(topic, key, body)
        except (OSError, HTTPException) as error:
            status, retry_after, answer = 0, "", repr(error)
        if status in (200, 202):  # 202: on the sidecar's disk, for a spooled topic
            return answer
        passing = status in (0, 408, 429) or status >= 500
        in_doubt = in_doubt or status == 0 or status >= 500  # a later refusal does not undo this attempt
        pause = (int(retry_after) if retry_after.isdecimal() else 0) + random.uniform(backoff / 2, backoff)
        problem = f"{status or 'no answer'}: {answer}"
        if not passing or time.monotonic() + pause > deadline:
            raise Unconfirmed(f"may be written, with key {key}: {problem}") if in_doubt else Refused(problem)
        print(f"retrying after {problem}", file=sys.stderr)
        time.sleep(pause)
        backoff = min(backoff * 2, 10)


def post(topic: str, key: str, body: bytes) -> tuple[int, str, str]:
    # Not urlopen, which follows a redirect with a GET, whose 200 would pass for success.
    connect = HTTPSConnection if PRODUCER_URL.scheme == "https" else HTTPConnection
    with closing(connect(PRODUCER_URL.netloc, timeout=ATTEMPT_SECONDS)) as connection:
        headers = {"Content-Type": "application/json", "Idempotency-Key": key}
        connection.request("POST", f"{PRODUCER_URL.path}/{topic}", body, headers)
        reply = connection.getresponse()
        return reply.status, reply.getheader("Retry-After", ""), reply.read().decode(errors="replace")


def as_text(value: object) -> str:
    if isinstance(value, Decimal):
        return format(value, "f")  # float(value) would round past 15 digits
    if isinstance(value, datetime):
        return value.isoformat()
    raise TypeError(f"{type(value).__name__} has no JSON form")


if __name__ == "__main__":
    payment = {
        "id": 9007199254740993,
        "paid": datetime.now(UTC),  # without UTC it is naive: it has no offset, and is refused
        "amount": Decimal("19.99"),
        "captured": False,
        "tags": [],
    }
    request = {
        "valueSchemaVersion": 1,
        "bytesEncoding": "base64",  # also says that a string for a decimal is its digits
        "records": [{"key": "alice", "value": payment}],
    }
    topic = sys.argv[1] if len(sys.argv) > 1 else "payments"
    print(publish(topic, str(uuid.uuid4()), json.dumps(request, default=as_text).encode()))
