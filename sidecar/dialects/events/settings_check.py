"""Refuses a `key_field` or `copy_headers` that /events could not, or must not, follow."""

import re

from sidecar.config import Settings, TopicSettings
from sidecar.dialects.events.pointers import is_pointer
from sidecar.errors import ConfigError, quote
from sidecar.framing import RESERVED_HEADERS

_HEADER_NAME = re.compile(r"[A-Za-z0-9._-]+")
# By its words, since each gateway and each sender of webhooks has a name of its own for one.
_CREDENTIAL = re.compile(r"authorization|cookie|token|api.?key|secret|password|jwt|credential", re.I)


def check_event_settings(settings: Settings) -> None:
    _check(settings.topic_defaults, "topic_defaults")
    for name, own in settings.topics.items():
        _check(own, f"topics.{name}")


def _check(own: TopicSettings, path: str) -> None:
    if own.key_field is not None and not is_pointer(own.key_field):
        raise ConfigError(
            f"{path}.key_field must be a JSON Pointer such as /order/id, not {quote(own.key_field)}; "
            "within a name, write ~0 for ~ and ~1 for /, and use no quotes or backslashes"
        )
    seen = set()
    for name in own.copy_headers:
        if not _HEADER_NAME.fullmatch(name):
            problem = "is not the whole name of an HTTP header"
        elif _CREDENTIAL.search(name):
            problem = "names a credential, which every reader of the topic would get"
        elif name.lower() in RESERVED_HEADERS:
            problem = "is reserved for naming a record's schema"
        elif name.lower() in seen:
            problem = "is listed twice"
        else:
            seen.add(name.lower())
            continue
        raise ConfigError(f"{path}.copy_headers: {quote(name)} {problem}")
