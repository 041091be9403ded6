"""Log lines for what was refused or failed: at a bounded rate, and with none of a record's data."""

import logging
import re
from collections import Counter
from functools import lru_cache
from time import monotonic

from sidecar.core import Caller, Format, Schema
from sidecar.errors import Cause, SidecarError, spell_path

log = logging.getLogger(__name__)

WINDOW_SECONDS = 10
LINES_OF_A_KIND = 3  # in a window, for one topic, caller and cause
LINES_IN_ALL = 100
_MAX_STEPS = 20

_TOPIC_NAMES = re.compile(r"[\w.:/=,-]{0,300}")
_ENVELOPE_NAMES = frozenset(
    ("batches", "records", "entries", "key", "value", "data", "headers", "partition", "timestamp")
)
_AVRO_NAME = re.compile(r'"name"\s*:\s*"([^"\\]{1,80})"')
_PROTOBUF_FIELD = re.compile(r"\b([a-z]\w{0,79})\s*=\s*\d")  # an enum's values have capitals
_JSON_PROPERTY = re.compile(r'"([^"\\]{1,80})"\s*:\s*\{')
_DECLARATIONS = {Format.AVRO: _AVRO_NAME, Format.AVRO_JSON: _AVRO_NAME, Format.PROTOBUF: _PROTOBUF_FIELD}


class RefusalLog:
    def __init__(self) -> None:
        self._window_ends = 0.0
        self._lines: Counter[tuple[str, str, Cause]] = Counter()
        self._lines_in_all = self._left_out = 0

    def write(
        self, message: str, topic: str, caller: Caller, why: SidecarError | Cause, **more: object
    ) -> None:
        """Never an error's own text, which can quote a record."""
        cause = why if isinstance(why, Cause) else why.cause
        topic = shown_topic(topic)
        level = logging.WARNING if self._admits((topic, caller.identity, cause)) else logging.DEBUG
        if not log.isEnabledFor(level):
            self._left_out += 1
            return
        fields = {
            "topic": topic,
            "caller": caller.identity,
            "cause": cause.value,
            "field": isinstance(why, SidecarError) and field_path(why),
            **more,
            "linesLeftOut": self._left_out,
        }
        self._left_out = 0
        log.log(level, message, extra={"fields": {name: value for name, value in fields.items() if value}})

    def _admits(self, kind: tuple[str, str, Cause]) -> bool:
        if (now := monotonic()) >= self._window_ends:
            self._window_ends, self._lines_in_all = now + WINDOW_SECONDS, 0
            self._lines.clear()
        if self._lines_in_all >= LINES_IN_ALL or self._lines[kind] >= LINES_OF_A_KIND:
            return False
        self._lines[kind] += 1
        self._lines_in_all += 1
        return True


refusals = RefusalLog()


def shown_topic(text: str) -> str:
    """As far as it can be a name. A malformed URL's may go on with a token."""
    return match[0] if (match := _TOPIC_NAMES.match(text)) else ""


def field_path(error: SidecarError) -> str:
    """A map's key or an unknown field's name may be data, so only what the schema declares is spelled out."""
    declared = _declared_names(error.schema) if error.schema else {}
    steps = []
    for step in error.path[:_MAX_STEPS]:
        if isinstance(step, int):
            steps.append("[]")
        elif name := step if step in _ENVELOPE_NAMES else declared.get(_folded(step)):
            steps.append(spell_path((0, name)).removeprefix("[0]"))
        else:
            steps.append(".*")
    return "".join(steps).removeprefix(".")


@lru_cache(8)
def _declared_names(schema: Schema) -> dict[str, str]:
    parts = [schema, *(part for _, part in schema.dependencies())]
    declaration = _DECLARATIONS.get(schema.format, _JSON_PROPERTY)
    return {_folded(name): name for part in parts for name in declaration.findall(part.text)}


def _folded(name: str) -> str:
    """Protobuf's JSON may spell order_id as orderId."""
    return name.replace("_", "").lower()
