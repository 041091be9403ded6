"""Kafka and Pulsar behind one face, and callers that retry with a key until they are told for certain."""

import json
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from random import Random

from tests.faults.callers import PATIENCE_SECONDS, post
from tests.faults.ledger import Entry, Number, Position, Stored, require_kept_promises
from tests.faults.topics import PARTITIONS, wait_out_transactions
from tests.services import pulsar_topics
from tests.services.kafka_relay import PRODUCE
from tests.services.process import wait_until

DELIVERY_TIMEOUT = 2
OUTAGE_SECONDS = float(os.environ.get("OUTAGE_SECONDS", 0))  # on top of what each test waits for
CALLERS = 6


class KafkaRig:
    atomic = True

    def __init__(self, kafka):
        self.service = kafka
        self.config = {"kafka": kafka.relayed_settings() | {"delivery_timeout": DELIVERY_TIMEOUT}}
        self.config["kafka"]["servers"] = list(self.config["kafka"]["servers"])

    def topic(self, name=None, config=None, partitions=PARTITIONS):
        topic = self.service.create_topic(name, partitions, config)
        self.service.allow("alice", topic, ["WRITE", "READ"])
        return topic

    @contextmanager
    def losing_answers(self):
        self.service.relay.lose(PRODUCE)
        yield
        self.service.relay.restore()

    @contextmanager
    def outage(self):
        self.service.freeze()
        self.service.relay.restore()
        yield
        time.sleep(OUTAGE_SECONDS)
        self.service.thaw()

    def read(self, topics):
        wait_out_transactions(self.service, topics)
        return [
            _stored(topic, each.partition(), each.offset(), each.key().decode(), each.value())
            for topic in topics
            for each in self.service.read(topic)
        ]


class PulsarRig:
    atomic = False

    def __init__(self, pulsar):
        self.service = pulsar
        self.config = {
            "pulsar": {"url": pulsar.url, "admin_url": pulsar.admin_url, "delivery_timeout": DELIVERY_TIMEOUT}
        }

    def topic(self):
        return pulsar_topics.subscribe(self.service, self.service.create_topic(partitions=2))

    @contextmanager
    def losing_answers(self):
        """What is sent meanwhile is stored afterwards, when its sender has given up."""
        os.kill(self.service.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self.service.pid, signal.SIGCONT)

    @contextmanager
    def outage(self):
        self.service.kill()
        try:
            yield
            time.sleep(OUTAGE_SECONDS)
        finally:
            self.service.restart()

    def read(self, topics):
        return [
            _stored(topic, each.message_id().partition(), offset, each.partition_key(), each.data())
            for topic in topics
            for offset, each in enumerate(pulsar_topics.read(self.service, topic))
        ]


def _stored(topic, partition, offset, key, value):
    return Stored(topic, Position(partition, offset), key, Number(**json.loads(value)))


class Retriers:
    """They send for the length of a `with` block, each attempt to any of `sidecars`, which may change."""

    def __init__(self, sidecars, topics, *, atomic=False):
        self.sidecars = sidecars
        self.topics = topics
        self.entries = []  # with their last answers
        self.answers = []  # the status of every attempt
        self._atomic = atomic
        self._stopping = threading.Event()
        self._give_up_at = float("inf")
        self._pool = ThreadPoolExecutor(CALLERS)

    def __enter__(self):
        self._calls = [self._pool.submit(self._call, n) for n in range(CALLERS)]
        return self

    def __exit__(self, failure, *_):
        self._give_up_at = time.monotonic() + (0 if failure else PATIENCE_SECONDS)
        self._stopping.set()
        self._pool.shutdown()
        for call in self._calls if failure is None else ():
            call.result()

    def wait_for(self, status, times=1):
        start = len(self.answers)
        wait_until(
            lambda: self.answers[start:].count(status) >= times,
            f"{times} of {status}",
            seconds=PATIENCE_SECONDS,
        )

    def check(self, rig):
        """Gives the requests that stayed unknown."""
        require_kept_promises(self.entries, rig.read(self.topics))
        return [entry for entry in self.entries if entry.status == 504]

    def _call(self, caller):
        random = Random(caller)
        for request in count():
            if self._stopping.wait(random.uniform(0, 0.02)):
                return
            chosen = random.sample(self.topics, random.randint(1, len(self.topics)))
            topics = [topic for topic in chosen for _ in range(random.choice((1, 1, 10)))]
            entry = Entry(caller, request, topics, self._atomic and random.random() < 0.05)
            key = {"Idempotency-Key": f"{self.topics[0]}-{caller}-{request}"}
            while not _is_final(entry):
                assert time.monotonic() < self._give_up_at, entry
                if entry.status is not None:
                    time.sleep(0.05)
                entry.status = None
                self.answers.append(post(random.choice(self.sidecars), entry, key, valueFormat="json").status)
                if entry.status is None:
                    time.sleep(0.05)
            self.entries.append(entry)


def _is_final(entry):
    assert entry.status in (None, 200, 202, 429, 500, 503, 504), entry
    return entry.status in (200, 202) or (
        entry.status == 504 and "never sends it again" in str(entry.results)
    )
