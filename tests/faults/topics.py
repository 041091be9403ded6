"""Topics for numbered records, and how far their logs have come."""

import json

from confluent_kafka import IsolationLevel, TopicPartition
from confluent_kafka.admin import OffsetSpec

from tests.faults.ledger import KEY_SCHEMA, VALUE_SCHEMA
from tests.services.process import wait_until

PARTITIONS = 6


def numbered_topic(kafka, registry, config=None):
    topic = kafka.create_topic(partitions=PARTITIONS, config=config)
    registry.register(f"{topic}-key", json.dumps(KEY_SCHEMA))
    registry.register(f"{topic}-value", json.dumps(VALUE_SCHEMA))
    return topic


def end_offsets(admin, topics, isolation):
    ends = {
        TopicPartition(topic, each): OffsetSpec.latest() for topic in topics for each in range(PARTITIONS)
    }
    answers = admin.list_offsets(ends, isolation_level=isolation, request_timeout=30)
    return sum(answer.result().offset for answer in answers.values())


def wait_out_transactions(kafka, topics):
    """Committed records are hidden behind a transaction that was left open, until the broker aborts it."""
    admin = kafka.admin()

    def none_open():
        stable = end_offsets(admin, topics, IsolationLevel.READ_COMMITTED)
        return stable == end_offsets(admin, topics, IsolationLevel.READ_UNCOMMITTED)

    wait_until(none_open, "open transactions to end")
