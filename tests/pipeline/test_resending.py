from sidecar.core import Caller, Failure, Format, Receipt
from sidecar.dialects.statuses import combined_status
from sidecar.errors import Cause
from sidecar.pipeline.request import Request
from tests.pipeline.fakes import Broker, batch, pipeline_over


class BrokerThatRefusesTwice(Broker):
    def __init__(self):
        self.refusals = [b"first"] * 2
        self.written = []

    async def send(self, messages, queued=None):
        [value] = messages.values
        if value in self.refusals:
            self.refusals.remove(value)
            return Receipt.failed(1, Failure(Cause.UNAVAILABLE, "no leader"))
        self.written.append(value)
        return Receipt([0], [len(self.written)], {})


async def test_a_retry_never_lets_a_later_batch_overtake_an_earlier_one():
    broker = BrokerThatRefusesTwice()
    pipeline = pipeline_over(broker)
    records = [("a", '"other"'), ("b", '"first"'), ("b", '"second"')]
    receipts = None
    for status in (500, 500, 200):
        batches = [batch(text, topic=topic, format=Format.STRING) for topic, text in records]
        outcomes = await pipeline.deliver(
            Request(batches, Caller(), pipeline.capacity.admit(), None), receipts
        )
        receipts = [outcome.receipt for outcome in outcomes]
        assert combined_status(receipts) == status
    assert broker.written == [b"other", b"first", b"second"]
