"""Which entry under `topics` a topic takes its settings from."""

import fnmatch
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from sidecar.config import Settings, TopicSettings
from sidecar.core import TopicNames
from sidecar.errors import ConfigError

_REMEMBERED_TOPICS = 2048


def with_topic_table(settings: Settings, names: TopicNames) -> Settings:
    """Settings whose `topic` knows patterns, and each spelling of a name."""
    return replace(settings, topics=_TopicTable(settings.topics, names)) if settings.topics else settings


class _TopicTable(dict[str, TopicSettings]):
    """The entries as they were written. `get` takes a topic's name, in any spelling that its broker knows.

    The entry with that very name wins. Else, of the patterns that fit, the one with the most characters
    other than * does, and then the first by alphabet: tools that write YAML do not keep its order.
    """

    def __init__(self, entries: Mapping[str, TopicSettings], names: TopicNames) -> None:
        super().__init__(entries)
        self._names = names
        self._canonical: dict[str, TopicSettings] = {}
        for spelling, own in entries.items():
            try:
                name = names.canonical_pattern(spelling) if "*" in spelling else names.canonical(spelling)
            except ConfigError as error:
                raise ConfigError(f"topics: {error}") from None
            if name in self._canonical:
                raise ConfigError(f"topics.{spelling}: {name} is also set under another spelling")
            if own.dead_letter is not None and names.canonical(own.dead_letter) == name:
                raise ConfigError(f"topics.{spelling}.dead_letter must be another topic")
            self._canonical[name or spelling] = own
        patterns = sorted((name for name in self._canonical if "*" in name), key=_precedence)
        self._patterns = [(re.compile(wildcard_regex(name)), self._canonical[name]) for name in patterns]
        self._entry = lru_cache(_REMEMBERED_TOPICS)(self._find)

    def get(self, topic: str, default: Any = None) -> Any:
        return self._entry(topic) or default

    def _find(self, topic: str) -> TopicSettings | None:
        if (name := self._names.canonical(topic)) is None:  # the broker says so, when it is asked for it
            return None
        fitting = (own for pattern, own in self._patterns if pattern.fullmatch(name))
        return self._canonical.get(name) or next(fitting, None)


def _precedence(pattern: str) -> tuple[int, str]:
    return pattern.count("*") - len(pattern), pattern


def wildcard_regex(pattern: str) -> str:
    """Only * is special. fnmatch's translation does not backtrack, however many there are."""
    return fnmatch.translate(re.sub(r"[?\[]", r"[\g<0>]", pattern))
