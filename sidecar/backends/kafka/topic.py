"""What is known of one topic: its limits, its leaders, and which partitions cannot be written to."""

from time import monotonic
from typing import NamedTuple

from confluent_kafka.admin import PartitionMetadata

from sidecar.backends.kafka.limits import TopicLimits
from sidecar.core import Messages
from sidecar.errors import Cause, RefusedRecord, Unavailable, quote

ELECTION_SECONDS = 5.0  # how long a partition that cannot be written to is waited for
_FRESH_SECONDS = 1.5


class Outage(NamedTuple):
    refuse_from: float
    problem: str


class Topic:
    def __init__(self, name: str, limits: TopicLimits) -> None:
        self.name = name
        self.limits = limits
        self.partitions = 0
        self.leaders: dict[int, int] = {}
        self.outages: dict[int, Outage] = {}  # of the partitions that cannot be written to
        self.checked_at = self.partitions_checked_at = 0.0

    def read_partitions(self, found: dict[int, PartitionMetadata]) -> None:
        self.partitions, self.partitions_checked_at = len(found), (now := monotonic())
        self.leaders = {id: each.leader for id, each in found.items()}
        needed = self.limits.min_in_sync
        short = [id for id, each in found.items() if 0 < len(each.isrs) < min(needed, len(each.replicas))]
        problems = dict.fromkeys(short, f"has fewer in-sync replicas than its min.insync.replicas ({needed})")
        problems |= {id: "has no leader" for id, leader in self.leaders.items() if leader < 0}
        # No election mends a topic that is short of replicas throughout.
        refuse_from = now + (0 if len(short) == len(found) else ELECTION_SECONDS)
        self.outages = {
            id: Outage(self.outages[id].refuse_from if id in self.outages else refuse_from, problem)
            for id, problem in problems.items()
        }

    def may_reject(self, messages: Messages) -> bool:
        """Raises for a record that the topic is known to refuse."""
        if messages.partitions is not None:
            for index, partition in enumerate(messages.partitions):
                if partition is not None and not 0 <= partition < self.partitions:
                    raise RefusedRecord(
                        index,
                        f"the topic has partitions 0 to {self.partitions - 1}, not {partition}",
                        Cause.UNKNOWN_PARTITION,
                        path=("partition",),
                    )
        return self.limits.may_reject(messages)

    def down(self) -> set[int]:
        """The partitions that have been seen to stay unwritable, and lately."""
        seen_at = self.partitions_checked_at
        if monotonic() - seen_at > _FRESH_SECONDS:
            return set()
        return {id for id, outage in self.outages.items() if outage.refuse_from <= seen_at}

    def unavailable(self, partition: int, throttling: str = "") -> Unavailable:
        where = f"partition {partition} of topic {quote(self.name)}"
        if partition in self.outages:
            return Unavailable(
                f"{where} {self.outages[partition].problem}", remedy="a broker is down or behind"
            )
        return Unavailable(f"{where} has not confirmed earlier records", remedy=throttling)
