"""Finding out that a spooled batch is over a topic's maxMessageSize, where we did not know that limit.

The broker refuses such a batch only by dropping the connection. It still stores those behind it, and would
then take the batch for a duplicate. So a batch that may be too large goes alone, and its drops are counted.
"""

from collections import Counter
from time import monotonic

from sidecar.backends.pulsar.batching import MESSAGE_OVERHEAD
from sidecar.backends.pulsar.metadata import Topic
from sidecar.backends.pulsar.producer import MAX_DISCONNECTS
from sidecar.core import Messages

_PROOF_SECONDS = 300.0  # a limit can be lowered, but an outage must not pass for one


class SizeTrials:
    def __init__(self) -> None:
        self._proven_bytes, self._proven_at = 0, 0.0
        self.drops: Counter[int] = Counter()  # by sequence id, for the shipment in hand

    def in_doubt(self, topic: Topic, size: int) -> bool:
        if not topic.limit_hidden_until:  # it may have been lowered since the batch was planned
            return 2 * size > topic.max_message_bytes
        if monotonic() - self._proven_at > _PROOF_SECONDS:
            self._proven_bytes = 0
        return size > self._proven_bytes

    def stored(self, size: int) -> None:
        self._proven_bytes, self._proven_at = size, monotonic()

    def refused(self, sequence_id: int) -> bool:
        return self.drops[sequence_id] >= MAX_DISCONNECTS


def batch_size(messages: Messages, indexes: list[int]) -> int:
    return messages.only(indexes).measure() + MESSAGE_OVERHEAD * len(indexes)
