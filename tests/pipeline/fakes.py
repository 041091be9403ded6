"""A pipeline over a broker and a registry that do as a test says."""

import asyncio
from types import SimpleNamespace

from msgspec import Raw

from sidecar.backends.kafka.backend import KafkaNames
from sidecar.config import Settings
from sidecar.core import NULL, Batch, Caller, Receipt, Reply, SchemaRef
from sidecar.pipeline.produce import Pipeline
from sidecar.pipeline.request import Request
from sidecar.schemas.cache import SchemaCache
from sidecar.schemas.folder import SchemaFolder
from sidecar.serializers.choice import Chooser
from sidecar.state.opening import State


class Broker:
    """Has no objections, and keeps what it is sent."""

    one_schema_per_send = False
    record_overhead_bytes = header_overhead_bytes = 100

    def __init__(self):
        self.sendings = []

    async def require_topic(self, name):
        pass

    async def check(self, messages):
        pass

    async def send(self, messages, queued=None):
        first = sum(map(len, self.sendings))
        self.sendings.append(messages.values)
        return Receipt([0] * len(messages.values), list(range(first, first + len(messages.values))), {})


class Registry:
    """Has one answer."""

    def __init__(self, answer):
        self.answer, self.fetches = answer, 0

    def subject(self, topic, side):
        return f"{topic}-{side}"

    async def fetch(self, ref):
        self.fetches += 1
        await asyncio.sleep(0.01)
        if isinstance(self.answer, Exception):
            raise self.answer
        return self.answer


def pipeline_over(broker=None, registry=None, folder=(), delivery_timeout=15, **settings):
    backend = SimpleNamespace(
        settings=Settings(**settings),
        broker=broker or Broker(),
        names=KafkaNames(),
        chooser=Chooser,
        delivery_timeout=delivery_timeout,
    )
    cache = SchemaCache(registry, SchemaFolder(folder))
    state = State(backend.settings)
    pipeline = Pipeline(backend, cache, lambda caller, batches: None, state)
    pipeline.state = state
    return pipeline


def batch(*texts, topic="t", **ref):
    values = [Raw(text.encode()) for text in texts]
    return Batch(topic, SchemaRef(), SchemaRef(**ref), [NULL] * len(values), values, sum(map(len, values)))


async def produce(pipeline, batches, **fields):
    """The outcomes that the reply would be made from."""
    reservation = pipeline.capacity.admit()
    try:
        request = Request(batches, Caller(), reservation, lambda outcomes: Reply(200, outcomes), **fields)
        return (await pipeline.produce(request)).body
    finally:
        reservation.release()
