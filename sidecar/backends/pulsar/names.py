"""Topic names, in each spelling that Pulsar's clients take."""

import re
from functools import lru_cache
from urllib.parse import quote as escape

from msgspec import Struct

from sidecar.errors import Cause, ConfigError, Refused, quote

_PART = r"(?!\.\.?/)[-=:.A-Za-z0-9_]{1,255}"
_NAME = re.compile(
    rf"(?:(?:(?P<domain>persistent|non-persistent)://)?(?P<namespace>{_PART}/{_PART})/)?"
    r"(?P<local>[^/\\\x00-\x1f\x7f\ud800-\udfff]{1,255}?)(?:-partition-(?P<partition>0|[1-9][0-9]{0,8}))?"
)
_PARTITION = re.compile(r"-partition-([0-9]+|\*)$")
_SPELLINGS = "topic, tenant/namespace/topic or persistent://tenant/namespace/topic"
_STAR = "=:=:="  # stands for * while a pattern is read as a name


class TopicName(Struct, frozen=True, gc=False):
    full: str  # as in persistent://public/default/orders, without any partition
    domain: str
    path: str  # tenant/namespace/topic, escaped for the admin API
    partition: int | None

    @property
    def namespace(self) -> str:
        return self.path.rpartition("/")[0]


@lru_cache(4096)
def parse_topic(spelling: str) -> TopicName:
    found = _NAME.fullmatch(spelling)
    if not found or found["local"] in (".", ".."):
        raise Refused(
            f"there is no topic {quote(spelling)}",
            Cause.UNKNOWN_TOPIC,
            remedy=f"a Pulsar topic is named {_SPELLINGS} (in a URL, each / is %2F)",
        )
    domain, namespace = found["domain"] or "persistent", found["namespace"] or "public/default"
    return TopicName(
        f"{domain}://{namespace}/{found['local']}",
        domain,
        f"{namespace}/{escape(found['local'], safe='')}",
        int(found["partition"]) if found["partition"] else None,
    )


class PulsarNames:
    def canonical(self, topic: str) -> str | None:
        """All have four slashes, so a * can never reach across one."""
        try:
            name = parse_topic(topic).full
        except Refused:
            return None
        # What is left of t-partition-0-partition-0 still leads to t, yet would fit t-*.
        return None if _PARTITION.search(name) else name

    def canonical_pattern(self, pattern: str) -> str:
        if pattern == "*":
            return pattern
        name = self.canonical(pattern.replace("*", _STAR))
        if name is None or _PARTITION.search(pattern):
            raise ConfigError(f"{quote(pattern)} must be {_SPELLINGS}, with no partition")
        return name.replace(_STAR, "*")
