"""Every producer that is open. Their number is bounded, whatever the number of topics."""

import asyncio
from contextlib import suppress
from time import monotonic
from typing import Any

from confluent_kafka import KafkaException, cimpl

from sidecar.backends.kafka.metadata import TopicMetadata
from sidecar.backends.kafka.producer import Producer
from sidecar.backends.kafka.properties import fit_to_transactions, is_for_connections
from sidecar.backends.kafka.routing import Router
from sidecar.errors import ConfigError, Unavailable

MAX_PRODUCERS = 32
_MAX_SET_ASIDE = 3  # shared producers that take no more sends, and keep trying with their stuck records
_MAX_ROTATING = 4  # what the pools and those set aside leave of MAX_PRODUCERS
_IDLE_SECONDS = 300.0
_MEDIUM_BATCH = 64 * 1024
# When a record times out, librdkafka renumbers the others, and so writes again those that the broker holds
# but has not yet confirmed. We keep the time ourselves.
NEVER_TIMES_OUT = {"message.timeout.ms": 0}


class Producers:
    def __init__(self, properties: dict[str, Any], router: Router, metadata: TopicMetadata) -> None:
        self.open: list[Producer] = []
        self.largest_batch = min(int(properties["batch.size"]), int(properties["message.max.bytes"]))
        self._properties = properties
        self._router = router
        self._metadata = metadata
        self._shared: dict[tuple[int, bool, bool], Producer] = {}
        self._closing: set[asyncio.Future[None]] = set()
        self._closed = False
        metadata.sign_in.listeners.append(self._follow_sign_in)

    def start(self) -> None:
        try:
            for express in (False, True):
                self.shared(self.largest_batch, express=express)
        except Unavailable as error:
            raise ConfigError(f"kafka.properties: {error.problem}") from None

    def require_possible(self, properties: dict[str, Any]) -> None:
        """For a producer that is opened only when needed, so that what it cannot have stops the start."""
        unconnected = {
            name: value
            for name, value in fit_to_transactions(self._properties | properties).items()
            if name not in ("bootstrap.servers", "logger") and not is_for_connections(name)
        }
        try:
            cimpl.Producer(unconnected | {"log_level": 0})
        except KafkaException as error:
            raise ConfigError(
                f"kafka.properties: {error.args[0].str()} (kafka.delivery_timeout sets the timeouts)"
            ) from None

    def shared(self, batch_bytes: int, express: bool = False, keeps_trying: bool = False) -> Producer:
        """librdkafka has one batch size for all of a producer's topics, so topics fall into three classes.

        Sends that keep trying have their own producers, which other sends' timeouts do not purge.
        """
        if batch_bytes == self.largest_batch:
            size_class = batch_bytes
        elif batch_bytes >= _MEDIUM_BATCH:
            size_class = batch_bytes = _MEDIUM_BATCH
        else:
            size_class = 0  # whose batches fit the smallest of its topics
        key = size_class, express, keeps_trying
        producer = self._shared.get(key)
        if producer is None or producer.retired or producer.batch_bytes > batch_bytes:
            if producer is not None:
                producer.retire()
                batch_bytes = min(batch_bytes, producer.batch_bytes)
            linger = {"linger.ms": 0} if express else {}
            producer = self._shared[key] = self.add(NEVER_TIMES_OUT | linger | {"batch.size": batch_bytes})
        return producer

    def add(self, properties: dict[str, Any]) -> Producer:
        if self._closed:
            raise Unavailable("the sidecar is stopping")
        self._close_finished()
        if len(self.open) + len(self._closing) >= MAX_PRODUCERS:
            raise Unavailable(f"all {MAX_PRODUCERS} Kafka producers are waiting for a broker")
        try:
            self.open.append(Producer(fit_to_transactions(self._properties | properties), self._metadata))
        except KafkaException as error:
            raise Unavailable(f"could not open a Kafka producer: {error.args[0].str()}") from None
        except OSError as error:
            raise Unavailable(
                f"could not open a Kafka producer: {error.strerror}",
                remedy="raise the sidecar's limit on open files",
            ) from None
        return self.open[-1]

    def forget(self, topic: str) -> None:
        """Has the topic looked up again before its next send."""
        self._metadata.distrust(topic)
        for producer in self.open:
            producer.partition_counts.pop(topic, None)

    def tick(self) -> None:
        now = monotonic()
        permanent = [self._shared.get((self.largest_batch, express, False)) for express in (False, True)]
        for producer in self.open[:]:
            if producer.signed_out:
                self._hand_over(producer)
        for producer in self.open:
            if producer.sends:
                producer.enforce_deadlines()
            elif now - producer.used_at > _IDLE_SECONDS and not (producer.leased or producer in permanent):
                producer.retire()
        for producer in self.open:
            # Stuck records are best left alone: their retries hold up a connection, and another's refusal
            # would renumber them.
            stuck = self._is_stuck(producer, now) and not producer.leased
            if stuck and sum(each.retired and not each.leased for each in self.open) < _MAX_SET_ASIDE:
                producer.retire()
        self._close_finished()
        self._retire_outdated()

    def close(self) -> None:
        self._closed = True
        while self.open:
            self.open.pop().close()

    def _hand_over(self, producer: Producer) -> None:
        """Only once every record has been reported, so that the sends keep their order."""
        if not producer.sends or any(send.waiting for send in producer.sends):
            return
        keeps_trying = any(send.messages.keep_trying_for for send in producer.sends)
        with suppress(Unavailable):
            self.shared(producer.batch_bytes, keeps_trying=keeps_trying).take_over(producer)
        producer.abandon_sends()

    def _follow_sign_in(self) -> None:
        for producer in self.open:
            self._metadata.sign_in.update(producer.client)
        self._retire_outdated()

    def _retire_outdated(self) -> None:
        """A few at a time, since each stays open beside its successor until its sends have ended."""
        generation = self._metadata.sign_in.generation
        outdated = [each for each in self.open if each.generation != generation and not each.retired]
        leaving = len(self._closing) + sum(each.retired and not each.leased for each in self.open)
        for producer in outdated[: max(0, _MAX_ROTATING - leaving)]:
            producer.retire()

    def _is_stuck(self, producer: Producer, now: float) -> bool:
        """Whether a send is overdue, or waits on a partition that is down. Has slow topics looked at."""
        stuck = False
        for send in producer.stalled_sends():
            if send.deadline <= now:
                stuck = True
            elif topic := self._metadata.trusted.get(send.messages.topic):
                self._metadata.recheck_partitions(topic)
                if topic.outages and not self._router.waited_on(send, topic).isdisjoint(topic.outages):
                    stuck = True
        return stuck

    def _close_finished(self) -> None:
        for producer in [each for each in self.open if each.retired and not each.sends and not each.leased]:
            self.open.remove(producer)
            self._shared = {key: each for key, each in self._shared.items() if each is not producer}
            freed = producer.close()
            self._closing.add(freed)
            freed.add_done_callback(self._closing.discard)
