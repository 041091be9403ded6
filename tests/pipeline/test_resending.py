from sidecar.config import Settings
from sidecar.core import Failure, Messages, Receipt
from sidecar.dialects.statuses import combined_status
from sidecar.errors import Cause
from sidecar.pipeline.produce import Pipeline
from sidecar.schemas.cache import SchemaCache
from sidecar.schemas.folder import SchemaFolder


class BrokerThatRefusesTwice:
    def __init__(self):
        self.refusals = [b"first"] * 2
        self.written = []

    async def check(self, messages):
        pass

    async def send(self, messages, queued=None):
        [value] = messages.values
        if value in self.refusals:
            self.refusals.remove(value)
            return Receipt.failed(1, Failure(Cause.UNAVAILABLE, "no leader"))
        self.written.append(value)
        return Receipt([0], [len(self.written)], {})


async def test_a_retry_never_lets_a_later_batch_overtake_an_earlier_one():
    broker = BrokerThatRefusesTwice()
    pipeline = Pipeline(Settings(), SchemaCache(None, SchemaFolder()), broker)
    batches = [("a", b"other"), ("b", b"first"), ("b", b"second")]
    prepared = [Messages(topic, [None], [value]) for topic, value in batches]
    receipts = [outcome.receipt for outcome in await pipeline.send_all(prepared, atomic=False)]
    for status in (500, 200):
        await pipeline.resend_failed(prepared, receipts)
        assert combined_status(receipts) == status
    assert broker.written == [b"other", b"first", b"second"]
