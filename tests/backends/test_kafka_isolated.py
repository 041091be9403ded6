"""Sending in isolation, against a model of a broker that refuses whole batches."""

import asyncio

from confluent_kafka import KafkaError
from hypothesis import given
from hypothesis import strategies as st

from sidecar.backends.kafka.isolated import send_isolated, unsent_receipt
from sidecar.backends.kafka.limits import BATCH_OVERHEAD, TopicLimits, record_bytes
from sidecar.backends.kafka.pending import PendingSend
from sidecar.core import Messages

LIMIT = 600
records = st.lists(
    st.tuples(st.integers(0, 2), st.sampled_from([10, 10, 200, 700]), st.sampled_from([b"k"] * 9 + [None])),
    min_size=1,
    max_size=30,
)


@given(records, st.booleans(), st.integers(1, 40))
def test_the_receipt_matches_the_log_and_order_holds(sent, independent, split):
    partitions, sizes, keys = map(list, zip(*sent, strict=True))
    values = [str(index).encode().ljust(size) for index, size in enumerate(sizes)]
    messages = Messages("t", keys, values, partitions, independent=independent)
    logs = {0: [], 1: [], 2: []}

    async def send_part(part):
        send = PendingSend(
            part, 0, 0, asyncio.Future(), 0, [-1] * len(part.values), [-1] * len(part.values), {}
        )
        batches = {}
        for at, partition in enumerate(part.partitions):
            send.partitions[at] = partition
            batches.setdefault((partition, at // split), []).append(at)  # the linger can end mid-request
        for (partition, _), batch in batches.items():
            if BATCH_OVERHEAD + sum(record_bytes(part, at) for at in batch) > LIMIT:
                send.errors |= dict.fromkeys(batch, KafkaError(KafkaError.MSG_SIZE_TOO_LARGE))
            elif any(part.keys[at] is None for at in batch):
                send.errors |= dict.fromkeys(batch, KafkaError(KafkaError.INVALID_RECORD))
            else:
                for at in batch:
                    send.offsets[at] = len(logs[partition])
                    logs[partition].append(int(part.values[at]))
        send.finish()
        return send.delivery()

    receipt = unsent_receipt(messages)
    asyncio.run(
        send_isolated(
            send_part, messages, list(range(len(sent))), receipt, TopicLimits(10**6, compressed=False)
        )
    )

    written = [index for index in range(len(sent)) if index not in receipt.failures]
    assert sorted(index for log in logs.values() for index in log) == written
    assert all(logs[receipt.partitions[index]][receipt.offsets[index]] == index for index in written)
    assert all(log == sorted(log) for log in logs.values())
    guilty = {index for index in range(len(sent)) if sizes[index] > LIMIT or keys[index] is None}
    assert {index for index, failure in receipt.failures.items() if not failure.cause.transient} <= guilty
    if split >= len(sent) and (independent or not guilty):
        assert set(receipt.failures) == guilty
