"""Telling metrics, the audit and others what became of records. None of them may change an answer."""

from collections import Counter
from collections.abc import Callable

from msgspec.structs import replace

from sidecar import metrics
from sidecar.core import Caller, Messages, Receipt, TopicNames
from sidecar.tasks import report_failure

MAX_TOPIC_LABELS = 1000

Observer = Callable[[Messages, Receipt, Caller], None]


class Observers:
    def __init__(self, names: TopicNames) -> None:
        self.others: list[Observer] = []
        self._names = names
        self._labelled: set[str] = set()

    def sent(self, messages: Messages, receipt: Receipt, caller: Caller) -> None:
        topic = self._names.canonical(messages.topic) or messages.topic
        label = self._label(topic)
        metrics.records[label, "written"] += len(receipt.offsets) - len(receipt.failures)
        if receipt.failures:
            for cause, count in Counter(failure.cause for failure in receipt.failures.values()).items():
                metrics.records[label, cause.value] += count
        for observe in self.others:
            try:
                observe(replace(messages, topic=topic), receipt, caller)
            except Exception as error:
                report_failure(error)

    def _label(self, topic: str) -> str:
        if topic not in self._labelled:
            if len(self._labelled) >= MAX_TOPIC_LABELS:
                return "(other)"
            self._labelled.add(topic)
        return topic
