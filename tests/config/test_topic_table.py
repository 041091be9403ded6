import msgspec
import pytest

from sidecar.backends.kafka.backend import KafkaNames
from sidecar.backends.pulsar.names import PulsarNames
from sidecar.config import Settings
from sidecar.config.topic_table import with_topic_table
from sidecar.errors import ConfigError


def winner(names, entries, topic):
    topics = {name: {"key_field": name} for name in entries}
    settings = with_topic_table(msgspec.convert({"topics": topics}, Settings), names)
    return settings.topic(topic).key_field


@pytest.mark.parametrize("names", [KafkaNames(), PulsarNames()])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("topic", "expected"),
    [
        ("log", "log"),
        ("logs", "log*"),
        ("log.app", "log.*"),
        ("logXapp", "log*"),
        ("log.app.eu", "log.*.eu"),
        ("log-eu", "*-eu"),
        ("blog", None),
        ("LOGS", None),
    ],
)
def test_a_name_beats_a_pattern_and_a_longer_pattern_a_shorter_in_any_order(names, order, topic, expected):
    assert winner(names, ["log*", "log", "log.*", "log.*.eu", "*-eu"][::order], topic) == expected


@pytest.mark.parametrize(
    ("topic", "expected"),
    [
        ("persistent://public/default/logs-partition-3", "log*"),
        ("shop/eu/logs", "shop/*/log*"),
        ("shop/eu/orders", "*"),
        ("no/such", None),
    ],
)
def test_pulsar_patterns_fit_every_spelling_within_their_namespace(topic, expected):
    assert winner(PulsarNames(), ["*", "log*", "shop/*/log*"], topic) == expected


@pytest.mark.parametrize(
    ("names", "topics", "says"),
    [
        (KafkaNames(), {"log[12]*": {}}, "the only wildcard is"),
        (KafkaNames(), {"orders": {"dead_letter": "orders"}}, "must be another topic"),
        (PulsarNames(), {"a*": {}, "public/default/a*": {}}, "another spelling"),
        (PulsarNames(), {"a-partition-*": {}}, "with no partition"),
    ],
)
def test_entries_that_stop_the_start(names, topics, says):
    with pytest.raises(ConfigError, match=says):
        with_topic_table(msgspec.convert({"topics": topics}, Settings), names)
