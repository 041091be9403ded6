"""Which topics exist, their partitions and their policies. A producer would create a topic that does not."""

import asyncio
from collections.abc import Awaitable
from contextlib import nullcontext, suppress
from functools import partial
from time import monotonic
from typing import TypeVar

from cachetools import LRUCache
from msgspec import Raw, Struct

from sidecar.backends.pulsar.admin import Admin
from sidecar.backends.pulsar.names import TopicName, parse_topic
from sidecar.config.pulsar import PulsarSettings
from sidecar.errors import Cause, Refused, SidecarError, Unavailable, quote
from sidecar.tasks import SingleFlight, spawn

T = TypeVar("T")

REFRESH_AFTER = 2.0  # seconds before a topic in use is looked up again, in the background
TRUSTED_FOR = 10.0  # before a request waits for that, since a key's place depends on the count
STATS_REFRESH_AFTER = 30.0
ASK_AGAIN_AFTER = 600.0  # for a policy that our role may not read, as the broker logs each refusal
MAX_TOPICS = 10_000
MAX_NEW_LOOKUPS = 8  # at once, so that mistyped names leave the admin connections to topics in use
BATCH_OVERHEAD = 256  # the most that Pulsar adds to a batch, besides a second copy of the first key
_DEFAULT_NAMESPACE = "public/default"
_BRIEF_STATS = "stats?excludePublishers=true&excludeConsumers=true&subscriptionBacklogSize=false"


class _Partitions(Struct):
    partitions: int


class _Stats(Struct, rename="camel"):
    deduplication_status: str
    subscriptions: dict[str, Raw] = {}


class Topic:
    def __init__(self, name: TopicName, settings: PulsarSettings) -> None:
        self.name = name
        self.persistent = name.domain == "persistent"
        self.partitioned = False
        self.partitions = 1
        self._settings = settings
        self.set_limit(0)
        self.limit_hidden_until = 0.0
        self.checked_at = 0.0
        self.refresh_at = 0.0
        self.deduplicates = False  # as far as we know
        self.subscribed = False
        self.stats_due_at = 0.0
        self.connection = 0  # which of pulsar.connections_per_broker its producers use
        self.unacknowledged_bytes = 0
        self.turn = 0  # spreads requests without keys over the partitions

    @property
    def needs_producer(self) -> bool:
        """Whether Pulsar would delete it as inactive. A partitioned topic outlives its partitions."""
        return not (self.subscribed or self.partitioned)

    def set_limit(self, own_max_message_bytes: int) -> None:
        most = self._settings.max_message_bytes
        self.max_message_bytes = min(own_max_message_bytes or most, most)
        self.batch_bytes = min(self._settings.batch_bytes, self.max_message_bytes - BATCH_OVERHEAD)

    def partition_suffix(self, partition: int) -> str:
        return f"-partition-{partition}" if self.partitioned else ""

    def partition_name(self, partition: int) -> str:
        return self.name.full + self.partition_suffix(partition)


async def within(deadline: float, waiting: Awaitable[T]) -> T:
    try:
        async with asyncio.timeout(deadline - monotonic()):
            return await waiting
    except TimeoutError:
        raise Unavailable("the Pulsar broker did not answer within pulsar.delivery_timeout") from None


class TopicMetadata:
    def __init__(self, admin: Admin, settings: PulsarSettings) -> None:
        self._admin = admin
        self._settings = settings
        self._known: LRUCache[str, Topic] = LRUCache(MAX_TOPICS)
        self._vanished: LRUCache[str, bool] = LRUCache(MAX_TOPICS)  # with no subscription, when last seen
        self._lookups: SingleFlight[Topic] = SingleFlight()
        self._new_lookups = asyncio.Semaphore(MAX_NEW_LOOKUPS)
        self._stats_lookups: SingleFlight[str | None] = SingleFlight()

    async def find(self, name: TopicName, deadline: float) -> Topic:
        """As last seen if the admin API is down, so that open producers carry on."""
        topic = self._known.get(name.full)
        if topic is None:
            return await within(deadline, self.find_afresh(name))
        now = monotonic()
        if now - topic.checked_at > TRUSTED_FOR:
            with suppress(Unavailable):
                # Half of the time is left for sending, in case the admin API alone is silent.
                return await within((now + deadline) / 2, self.find_afresh(name))
        elif now > topic.refresh_at:
            topic.refresh_at = now + REFRESH_AFTER
            spawn(self._refresh(topic))
        return topic

    async def find_afresh(self, name: TopicName) -> Topic:
        return await self._lookups.run(name.full, partial(self._look_up, name))

    async def require_deduplication(self, topic: Topic, partition: int) -> bool:
        """Asks afresh. False if the broker cannot tell, because the partition is yet to be made."""
        if not topic.persistent:
            return True
        try:
            status = await self._stats_lookups.run(
                topic.name.full, partial(self._read_stats, topic, partition)
            )
        except SidecarError:
            if topic.deduplicates or self._settings.allow_duplicates:
                return True
            raise
        if status in (None, "Enabled") or self._settings.allow_duplicates:
            return status is not None or topic.deduplicates
        if status not in ("Disabled", "Removing"):
            raise Unavailable(
                f"deduplication on {quote(topic.name.full, 200)} is not ready: {quote(status or '')}"
            )
        raise Refused(
            f"topic {quote(topic.name.full, 200)} has deduplication off, so Pulsar would store records twice "
            "when the topic moves or a broker restarts",
            Cause.FORBIDDEN,
            remedy=f"run `pulsar-admin namespaces set-deduplication {topic.name.namespace} --enable` "
            "(a topic's own policy overrides it), or set pulsar.allow_duplicates: true",
        )

    async def short_names(self) -> list[str]:
        """Of the persistent topics in the namespace that short names mean."""
        path = f"persistent/{_DEFAULT_NAMESPACE}"
        listings = [await self._admin.get(at, list[str]) or [] for at in (path, f"{path}/partitioned")]
        names = set()
        for name in listings[0] + listings[1]:
            with suppress(Refused):
                names.add(parse_topic(name).full.rpartition("/")[2])
        return sorted(names)

    async def _refresh(self, topic: Topic) -> None:
        await self.find_afresh(topic.name)
        if monotonic() > topic.stats_due_at:
            await self.require_deduplication(topic, topic.turn % topic.partitions)

    async def _look_up(self, name: TopicName) -> Topic:
        known = self._known.get(name.full)
        topic = known or Topic(name, self._settings)
        try:
            async with nullcontext() if known else self._new_lookups:
                found = await self._admin.get(f"{name.domain}/{name.path}/partitions", _Partitions)
            if found is None:
                if known and not known.subscribed:
                    self._vanished[name.full] = True
                raise _deleted_as_inactive(name) if name.full in self._vanished else no_such_topic(name.full)
            await self._read_own_limit(topic)
        except Refused:
            self._known.pop(name.full, None)
            raise
        finally:
            topic.checked_at = monotonic()  # even if it failed: requests must not each wait out a silence
            topic.refresh_at = topic.checked_at + REFRESH_AFTER
        topic.partitioned, topic.partitions = found.partitions > 0, max(found.partitions, 1)
        self._known[name.full] = topic
        return topic

    async def _read_stats(self, topic: Topic, partition: int) -> str | None:
        """Gives deduplication's status, which a role that may only produce cannot read from the policy."""
        topic.stats_due_at = monotonic() + STATS_REFRESH_AFTER
        path = f"persistent/{topic.name.path}{topic.partition_suffix(partition)}/{_BRIEF_STATS}"
        if (stats := await self._admin.get(path, _Stats)) is None:
            return None
        topic.deduplicates = stats.deduplication_status == "Enabled"
        topic.subscribed = bool(stats.subscriptions)
        return stats.deduplication_status

    async def _read_own_limit(self, topic: Topic) -> None:
        """The broker answers a message over it by dropping the connection, which other topics share."""
        if monotonic() < topic.limit_hidden_until:
            return
        path = f"{topic.name.domain}/{topic.name.path}/maxMessageSize"
        status, content = await self._admin.call("GET", path)
        if status in (200, 204):
            topic.set_limit(int(content) if content.isdigit() else 0)
            topic.limit_hidden_until = 0
        elif status < 500:
            topic.limit_hidden_until = monotonic() + ASK_AGAIN_AFTER


def no_such_topic(name: str, remedy: str = "check its name, or create it") -> Refused:
    return Refused(f"there is no topic {quote(name, 200)}", Cause.UNKNOWN_TOPIC, remedy=remedy)


def _deleted_as_inactive(name: TopicName) -> Refused:
    return no_such_topic(
        name.full,
        "it was there before, and Pulsar deletes a quiet topic that has no subscription; create it again "
        f"with one, or first run `pulsar-admin namespaces set-inactive-topic-policies {name.namespace} "
        "--disable-delete-while-inactive --max-inactive-duration 60s "
        "--delete-mode delete_when_no_subscriptions`",
    )
