"""Which topics exist, and how many partitions they have. A producer would create a topic that does not."""

from contextlib import suppress
from functools import partial
from time import monotonic

from cachetools import LRUCache
from msgspec import Struct

from sidecar.backends.pulsar.admin import Admin
from sidecar.backends.pulsar.names import TopicName, parse_topic
from sidecar.errors import Cause, Refused, Unavailable, quote
from sidecar.tasks import SingleFlight

REFRESH_AFTER = 2.0  # seconds before a topic in use is looked up again, in the background
TRUSTED_FOR = 10.0  # before a request waits for that, since a key's place depends on the count
ASK_AGAIN_AFTER = 600.0  # for a policy that our role may not read, as the broker logs each refusal
MAX_TOPICS = 10_000
_DEFAULT_NAMESPACE = "public/default"


class _Partitions(Struct):
    partitions: int


class Topic:
    def __init__(self, name: TopicName, max_message_bytes: int) -> None:
        self.name = name
        self.partitioned = False
        self.partitions = 1
        self.max_message_bytes = max_message_bytes
        self.limit_hidden_until = 0.0
        self.checked_at = 0.0
        self.turn = 0  # spreads requests without keys over the partitions

    def partition_name(self, partition: int) -> str:
        return f"{self.name.full}-partition-{partition}" if self.partitioned else self.name.full


class TopicMetadata:
    def __init__(self, admin: Admin, max_message_bytes: int) -> None:
        self._admin = admin
        self._max_message_bytes = max_message_bytes
        self._known: LRUCache[str, Topic] = LRUCache(MAX_TOPICS)
        self._lookups: SingleFlight[Topic] = SingleFlight()

    async def find(self, name: TopicName) -> Topic:
        """As last seen if the admin API is down, so that open producers carry on."""
        topic = self._known.get(name.full)
        if topic is None:
            return await self.find_afresh(name)
        age = monotonic() - topic.checked_at
        if age > TRUSTED_FOR:
            with suppress(Unavailable):
                return await self.find_afresh(name)
        elif age > REFRESH_AFTER:
            self._lookups.start(name.full, partial(self._look_up, name))
        return topic

    async def find_afresh(self, name: TopicName) -> Topic:
        return await self._lookups.run(name.full, partial(self._look_up, name))

    async def short_names(self) -> list[str]:
        """Of the persistent topics in the namespace that short names mean."""
        path = f"persistent/{_DEFAULT_NAMESPACE}"
        listings = [await self._admin.get(at, list[str]) or [] for at in (path, f"{path}/partitioned")]
        names = set()
        for name in listings[0] + listings[1]:
            with suppress(Refused):
                names.add(parse_topic(name).full.rpartition("/")[2])
        return sorted(names)

    async def _look_up(self, name: TopicName) -> Topic:
        topic = self._known.get(name.full) or Topic(name, self._max_message_bytes)
        try:
            found = await self._admin.get(f"{name.domain}/{name.path}/partitions", _Partitions)
            if found is None:
                raise no_such_topic(name.full)
            await self._read_own_limit(topic)
        except Refused:
            self._known.pop(name.full, None)
            raise
        finally:
            topic.checked_at = monotonic()  # even if it failed: requests must not each wait out a silence
        topic.partitioned, topic.partitions = found.partitions > 0, max(found.partitions, 1)
        self._known[name.full] = topic
        return topic

    async def _read_own_limit(self, topic: Topic) -> None:
        """The broker answers a message over it by dropping the connection, which other topics share."""
        if monotonic() < topic.limit_hidden_until:
            return
        path = f"{topic.name.domain}/{topic.name.path}/maxMessageSize"
        status, content = await self._admin.call("GET", path)
        if status in (200, 204):
            own = int(content) if content.isdigit() else 0
            topic.max_message_bytes = min(own or self._max_message_bytes, self._max_message_bytes)
        elif status < 500:
            topic.limit_hidden_until = monotonic() + ASK_AGAIN_AFTER


def no_such_topic(name: str, remedy: str = "check its name, or create it") -> Refused:
    return Refused(f"there is no topic {quote(name, 200)}", Cause.UNKNOWN_TOPIC, remedy=remedy)
