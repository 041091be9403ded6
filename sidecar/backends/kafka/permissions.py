"""Whether Kafka would take our writes, found out without writing."""

import asyncio

from confluent_kafka import KafkaException, TopicCollection
from confluent_kafka.admin import AclOperation, AdminClient

from sidecar.backends.kafka.metadata import LOOKUP_TIMEOUT
from sidecar.backends.kafka.sign_in import SignIn
from sidecar.config import KafkaSettings
from sidecar.errors import Cause, Refused, quote


async def require_write_access(settings: KafkaSettings, topic: str) -> None:
    """Any right to a topic lets a principal see it. Passes if the broker does not say which rights it has."""
    sign_in = SignIn(settings)
    await sign_in.ready()
    admin = sign_in.open(AdminClient, {})
    answers = admin.describe_topics(
        TopicCollection([topic]), include_authorized_operations=True, request_timeout=LOOKUP_TIMEOUT
    )
    try:
        allowed = (await asyncio.wrap_future(answers[topic])).authorized_operations
    except KafkaException:
        return
    if allowed and AclOperation.WRITE not in allowed:
        raise Refused(
            f"Kafka lets the sidecar see topic {quote(topic)} but denies it writing",
            Cause.FORBIDDEN,
            remedy="its principal needs an ACL to write there",
        )
