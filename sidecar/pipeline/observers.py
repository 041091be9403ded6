"""Telling metrics, the log, the audit and others what became of records. None may change an answer."""

from collections import Counter
from collections.abc import Callable, Iterable, Set

from msgspec.structs import replace

from sidecar import metrics
from sidecar.core import Batch, Caller, Messages, Outcome, Receipt, Stage, TopicNames
from sidecar.errors import Cause, SidecarError
from sidecar.pipeline.refusal_log import refusals
from sidecar.tasks import report_failure

MAX_TOPIC_LABELS = 1000
MAX_UNPROVEN_LABELS = 100
OTHER_TOPICS = "(other)"

_OUTCOMES = {Stage.TRIED: "dry_run", Stage.ACCEPTED: "spooled", Stage.WRITTEN: "written"}
_PROOFS = ("written", "dry_run")  # that a topic exists
_NO_SUCH_DESTINATION = (Cause.UNKNOWN_TOPIC, Cause.FORBIDDEN)

records = metrics.counter(
    "records", "The records of parsed requests, by what became of them.", "topic", "outcome", "cause"
)
records_forwarded = metrics.counter("spool_forwarded", "Spooled records that have been written.", "topic")

Observer = Callable[[Messages, Receipt, Caller], None]


class Observers:
    def __init__(self, names: TopicNames) -> None:
        self.others: list[Observer] = []
        self._names = names
        self._proven: set[str] = set()
        self._unproven: set[str] = set()  # kept apart, so that mistyped names cannot crowd real ones out

    def sent(self, messages: Messages, receipt: Receipt, caller: Caller) -> None:
        """For each sending. A record can have several, or none, so this is not where records are counted."""
        for observe in self.others:
            try:
                topic = self._names.canonical(messages.topic) or messages.topic
                observe(replace(messages, topic=topic), receipt, caller)
            except Exception as error:
                report_failure(error)

    def forwarded(self, messages: Messages, receipt: Receipt, caller: Caller) -> None:
        """For a sending from the spool."""
        if written := len(receipt.offsets) - len(receipt.failures):
            records_forwarded[self._label(messages.topic, "written"),] += written
        self.sent(messages, receipt, caller)

    def count_outcome(self, outcome: Outcome, caller: Caller, replayed: Set[int] = frozenset()) -> None:
        """All but its `refused`, and what is still queued. `replayed` were written by an earlier attempt."""
        topic, good = outcome.messages.topic, len(outcome.messages.values)
        failures = outcome.receipt.failures if outcome.receipt else {}
        if failures or outcome.refused or outcome.dead_letters or replayed:
            told = outcome.refused.keys() | replayed
            dead = (outcome.dead_letters or {}).keys() - told - failures.keys()
            causes = Counter(failure.cause for index, failure in failures.items() if index not in told)
            good -= len(told) + len(dead) + causes.total()
            self._count(topic, "replayed", len(replayed - outcome.refused.keys()))
            self._count(topic, "dry_run" if outcome.stage is Stage.TRIED else "dead_lettered", len(dead))
            for cause, count in causes.items():
                self.report_unwritten(topic, caller, cause, count)
        if outcome.stage is not Stage.QUEUED:
            self._count(topic, _OUTCOMES[outcome.stage], good)

    def count_replay(self, batches: list[Batch]) -> None:
        for batch in batches:
            self._count(batch.topic, "replayed", len(batch.values))

    def count_unwritten(self, topic: str, why: Exception | Cause, count: int, dry_run: bool = False) -> None:
        """For a request that ends in an error, which the listener logs."""
        if not isinstance(why, Cause):
            why = why.cause if isinstance(why, SidecarError) else Cause.INTERNAL
        outcome = "dry_run" if dry_run else "failed" if why.transient else "refused"
        self._count(topic, outcome, count, why)

    def report_unwritten(
        self, topic: str, caller: Caller, why: SidecarError | Cause, count: int, dry_run: bool = False
    ) -> None:
        """Counts and logs records whose caller is told record by record."""
        self.count_unwritten(topic, why, count, dry_run)
        refusals.write("records were refused, or failed", topic, caller, why, records=count)

    def report_each(self, topic: str, caller: Caller, errors: Iterable[SidecarError]) -> None:
        by_cause: dict[Cause, list[SidecarError]] = {}
        for error in errors:
            by_cause.setdefault(error.cause, []).append(error)
        for alike in by_cause.values():
            self.report_unwritten(topic, caller, alike[0], len(alike))

    def _count(self, topic: str, outcome: str, count: int, cause: str = "") -> None:
        if count:
            records[self._label(topic, outcome, cause), outcome, cause] += count

    def _label(self, topic: str, outcome: str, cause: str = "") -> str:
        name = self._names.canonical(topic) or OTHER_TOPICS
        if name in self._proven:
            return name
        if outcome in _PROOFS and not cause:
            if len(self._proven) < MAX_TOPIC_LABELS:
                self._proven.add(name)
                return name
        elif cause not in _NO_SUCH_DESTINATION and len(self._unproven) < MAX_UNPROVEN_LABELS:
            self._unproven.add(name)
        return name if name in self._unproven else OTHER_TOPICS
