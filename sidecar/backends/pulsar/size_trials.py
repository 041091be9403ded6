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

    def size_if_in_doubt(self, topic: Topic, messages: Messages, indexes: list[int]) -> int:
        """0 for a batch that is sure to fit."""
        if monotonic() - self._proven_at > _PROOF_SECONDS:
            self._proven_bytes = 0
        # A limit that we can read may have been lowered since the batch was planned.
        safe = self._proven_bytes if topic.limit_hidden_until else topic.max_message_bytes // 2
        if 0 < messages.size <= safe - MESSAGE_OVERHEAD * len(indexes):  # so no batch of it need be measured
            return 0
        size = batch_size(messages, indexes)
        return size if size > safe else 0

    def stored(self, size: int) -> None:
        self._proven_bytes, self._proven_at = size, monotonic()

    def refused(self, sequence_id: int) -> bool:
        return self.drops[sequence_id] >= MAX_DISCONNECTS


def batch_size(messages: Messages, indexes: list[int]) -> int:
    return messages.only(indexes).measure() + MESSAGE_OVERHEAD * len(indexes)
