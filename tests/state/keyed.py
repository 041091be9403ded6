"""Keyed requests through a pipeline whose broker does as a test says."""

import asyncio
import json
from hashlib import sha256

from sidecar.core import Caller, Failure, Receipt
from sidecar.dialects import Call
from sidecar.dialects.light4j import OneTopic
from sidecar.errors import Cause
from sidecar.pipeline.request import PLAIN, IdempotencyKey, Request
from tests.pipeline.fakes import Broker

DIALECT = OneTopic(1000)
UNKNOWN = Failure(Cause.OUTCOME_UNKNOWN, "no answer")
UNWRITTEN = Failure(Cause.UNAVAILABLE, "no leader")


class ScriptedBroker(Broker):
    """Each send takes the next of `script`: a receipt, its future, or an error. Then all is well."""

    def __init__(self, *script):
        super().__init__()
        self.script = list(script)
        self.given = []

    async def send(self, messages, queued=None):
        self.given.append(messages)
        if not self.script:
            return await super().send(messages)
        step = self.script.pop(0)
        if isinstance(step, Exception):
            raise step
        return await step if isinstance(step, asyncio.Future) else step

    async def is_given(self, count):
        async with asyncio.timeout(30):
            while len(self.given) < count:
                await asyncio.sleep(0.005)


def still_trying(count):
    receipt = Receipt.failed(count, UNKNOWN)
    receipt.eventual = asyncio.Future()
    return receipt


async def post(pipeline, key, *values, caller=""):
    body = json.dumps({"valueFormat": "string", "records": [{"value": value} for value in values]}).encode()
    reservation = pipeline.capacity.admit()
    try:
        batches = DIALECT.parse(Call({"topic": "t"}, {}, {}, body, reservation.require))
        key = key and IdempotencyKey(key, sha256(body).digest())
        return await pipeline.produce(
            Request(batches, Caller(caller), reservation, DIALECT.reply, PLAIN, DIALECT.reply_each, key=key)
        )
    finally:
        reservation.release()
