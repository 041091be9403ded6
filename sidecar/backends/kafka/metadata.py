"""Which topics exist and what they accept, and whether the cluster can be reached at all."""

import asyncio
import logging
import re
from collections.abc import Awaitable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from math import inf
from time import monotonic
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException, ThrottleEvent
from confluent_kafka.admin import AdminClient, ClusterMetadata, ConfigResource, ResourceType

from sidecar import metrics
from sidecar.backends.kafka.limits import TopicLimits
from sidecar.backends.kafka.properties import producer_properties
from sidecar.backends.kafka.sign_in import SignIn, is_about_sign_in
from sidecar.backends.kafka.topic import Topic
from sidecar.config import KafkaSettings
from sidecar.errors import Cause, ConfigError, Refused, SidecarError, Unavailable, quote
from sidecar.tasks import SingleFlight

log = logging.getLogger(__name__)

T = TypeVar("T")

throttled = metrics.counter(
    "kafka_throttled_milliseconds", "Time for which a Kafka quota held producers back."
)

LOOKUP_TIMEOUT = 3.0
REFRESH_AFTER = 30.0
FORGET_AFTER = 3600.0
_RECHECK_PARTITIONS_AFTER = 0.5
# A client asks every second, for ever, after each missing topic that it was asked for. So it is replaced,
# once the seconds since the first of them, times their number, come to this.
_MISSING_TOPIC_SECONDS = 60
_TOPIC_NAME = re.compile(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}")
NO_SUCH_TOPIC = {KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC, KafkaError.TOPIC_EXCEPTION}
_NEVER_ANSWERED = "check that address, and that security.protocol in kafka.properties is its listener's"
_NOT_READY = (KafkaError.LEADER_NOT_AVAILABLE, KafkaError.UNKNOWN_TOPIC_OR_PART)


class TopicMetadata:
    def __init__(self, settings: KafkaSettings, *, read_configs: bool = True) -> None:
        self.trusted: dict[str, Topic] = {}  # may be used without asking the broker
        self.cluster_id: str | None = None
        self.known: dict[str, Topic] = {}  # keeps what was learnt of a topic's limits
        self._settings = settings
        self._read_configs = read_configs
        self._producer_properties = producer_properties(settings)
        self.sign_in = SignIn(settings)
        self._lookups: SingleFlight[Topic] = SingleFlight()
        self._threads = ThreadPoolExecutor(8, "kafka")
        self._last_error: KafkaError | None = None
        self._reachable = False
        self._throttled_until = -inf
        self._missing_topics, self._first_missing_at = 0, inf
        try:
            self._admin = self._open_admin()
        except KafkaException as error:
            raise ConfigError(f"kafka.properties: {error.args[0].str()}") from None
        self._admin_generation = self.sign_in.generation
        self.sign_in.listeners.append(self._follow_sign_in)
        metrics.gauge("broker_up", "1 if the broker answered when last asked.", lambda: self._reachable)

    async def find(self, name: str, *, max_age: float = FORGET_AFTER) -> Topic:
        topic = self.trusted.get(name)
        if topic is not None and monotonic() - topic.checked_at <= max_age:
            return topic
        return await self._lookups.run(name, partial(self._look_up, name))

    async def before(self, deadline: float, waiting: Awaitable[T]) -> T:
        """For a wait on the cluster, by a send that has not yet written."""
        try:
            async with asyncio.timeout(deadline - monotonic()):
                return await waiting
        except TimeoutError:
            raise self.unreachable() from None

    def recheck_partitions(self, topic: Topic) -> None:
        """In the background, unless that was just done."""

        async def recheck() -> Topic:
            try:
                if not (found := (await self.cluster(topic.name)).topics[topic.name]).error:
                    topic.read_partitions(found.partitions)
            except Refused:
                self.distrust(topic.name)
            return topic

        if monotonic() - topic.partitions_checked_at > _RECHECK_PARTITIONS_AFTER:
            self._lookups.start((topic.name, "partitions"), recheck)

    def distrust(self, name: str) -> None:
        self.trusted.pop(name, None)

    def tick(self) -> None:
        self._admin.poll(0)
        if not self.sign_in.tick():
            self.trusted.clear()  # so that sends wait for a token, or learn why there is none
        now = monotonic()
        for name, topic in list(self.known.items()):
            if name in self.trusted and now - topic.checked_at > REFRESH_AFTER:
                self._lookups.start(name, partial(self._look_up, name))
            elif now - topic.checked_at > FORGET_AFTER:
                del self.known[name]
        self._replace_admin_if_due()

    def note_throttle(self, event: ThrottleEvent) -> None:
        if event.throttle_time:
            throttled[()] += round(event.throttle_time * 1000)
            if not self.throttling():
                log.warning("Kafka is throttling the sidecar, which is over its quota")
            self._throttled_until = max(self._throttled_until, monotonic() + event.throttle_time)

    def throttling(self) -> str:
        """A remedy for a send that ran out of time, if a quota may be why."""
        if monotonic() - self._throttled_until > self._settings.delivery_timeout:
            return ""
        return "Kafka is throttling the sidecar: send less, or raise its quota (producer_byte_rate)"

    def note_error(self, error: KafkaError) -> None:
        metrics.broker_errors[error.name(),] += 1
        if error.code() == KafkaError._ALL_BROKERS_DOWN:
            # Asking first gets callers a quick 503, where sending would get them a slow 504.
            self.trusted.clear()
            self._reachable = False
            return
        if self._last_error is None or self._last_error.code() != error.code():
            log.warning("Kafka: %s", self.sign_in.refusal(error) if is_about_sign_in(error) else error.str())
        self._last_error = error

    async def cluster(self, topic: str | None = None) -> ClusterMetadata:
        """With all topics, or with the one named."""
        if topic is not None and not _TOPIC_NAME.fullmatch(topic):
            raise Refused(
                f"there is no topic {quote(topic)}",
                Cause.UNKNOWN_TOPIC,
                remedy="a name is up to 249 letters, digits, dots, dashes and underscores",
            )
        try:
            await self.sign_in.ready()
        except Unavailable:
            self._reachable = False
            raise
        deadline = monotonic() + LOOKUP_TIMEOUT  # includes any wait for a thread
        rotations = self.sign_in.rotations

        def ask() -> ClusterMetadata:
            return self._admin.list_topics(topic, timeout=max(0.001, deadline - monotonic()))

        try:
            cluster = await asyncio.get_running_loop().run_in_executor(self._threads, ask)
        except KafkaException:
            if rotations != self.sign_in.rotations:
                return await self.cluster(topic)
            self._reachable = False
            raise self.unreachable() from None
        self._admin.poll(0)
        self._reachable, self._last_error, self.cluster_id = True, None, cluster.cluster_id
        if topic is not None and (error := cluster.topics[topic].error) and not self._is_appearing(error):
            self._missing_topics += 1
            self._first_missing_at = min(self._first_missing_at, monotonic())
            raise topic_error(topic, error)
        return cluster

    async def configs(self, name: str) -> dict[str, str | None] | None:
        """None if we may not read them."""
        if not self._read_configs:
            return None
        resource = ConfigResource(ResourceType.TOPIC, name)
        admin = self._admin  # keeps it from being freed before it answers
        try:
            answer = admin.describe_configs([resource], request_timeout=LOOKUP_TIMEOUT)[resource]
            return {key: entry.value for key, entry in (await asyncio.wrap_future(answer)).items()}
        except KafkaException:
            return None

    def unreachable(self) -> SidecarError:
        self._admin.poll(0)
        error = self._last_error
        if not_signed_in := self.sign_in.explain(error):
            return not_signed_in
        servers = ",".join(self._settings.servers)
        return Unavailable(
            f"the Kafka broker at {servers} did not answer"
            + (f"; last error: {error.str()}" if error else ""),
            remedy=self.throttling() if self.cluster_id else _NEVER_ANSWERED,
        )

    def _open_admin(self) -> AdminClient:
        ours: dict[str, Any] = {
            "allow.auto.create.topics": self._settings.create_topics,
            "error_cb": self.note_error,
        }
        return self.sign_in.open(AdminClient, ours)

    def _follow_sign_in(self) -> None:
        self.sign_in.update(self._admin)
        self._replace_admin_if_due()

    def _replace_admin_if_due(self) -> None:
        asked_in_vain = self._missing_topics * (monotonic() - self._first_missing_at)
        if asked_in_vain > _MISSING_TOPIC_SECONDS or self._admin_generation != self.sign_in.generation:
            with suppress(KafkaException):  # short of file descriptors, perhaps, and the old one still works
                last_reference, self._admin = [self._admin], self._open_admin()
                self._admin_generation = self.sign_in.generation
                self._missing_topics, self._first_missing_at = 0, inf
                self._threads.submit(last_reference.clear)  # freeing it waits for its threads

    def _is_appearing(self, error: KafkaError) -> bool:
        return self._settings.create_topics and error.code() in _NOT_READY

    async def _look_up(self, name: str) -> Topic:
        started = monotonic()
        try:
            while (found := (await self.cluster(name)).topics[name]).error:
                if monotonic() - started > LOOKUP_TIMEOUT:
                    raise topic_error(name, found.error)
                await asyncio.sleep(0.1)
        except Refused:
            self.distrust(name)
            self.known.pop(name, None)
            raise
        configs = await self.configs(name)
        if name not in self.known:
            properties = self._producer_properties
            batch_bytes = min(int(properties["batch.size"]), int(properties["message.max.bytes"]))
            self.known[name] = Topic(
                name, TopicLimits(batch_bytes, compressed=properties["compression.type"] != "none")
            )
        topic = self.trusted[name] = self.known[name]
        topic.checked_at = started
        if configs is not None:
            topic.limits.read(configs)
        elif not self._read_configs:
            topic.limits.stamps_records = False  # the embedded cluster reports a made-up time
        topic.read_partitions(found.partitions)
        return topic


def topic_error(topic: str, error: KafkaError) -> SidecarError:
    if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
        return Refused(
            f"Kafka denied the sidecar access to topic {quote(topic)} (authorization failed)",
            Cause.FORBIDDEN,
            remedy="its principal needs an ACL to write there",
        )
    if error.code() in NO_SUCH_TOPIC:
        return Refused(
            f"there is no topic {quote(topic)}", Cause.UNKNOWN_TOPIC, remedy="check its name, or create it"
        )
    return Unavailable(f"topic {quote(topic)} is not available: {error.str()}")
