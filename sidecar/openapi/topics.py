"""What each topic takes from a request that names no schema."""

from collections.abc import Iterable

from msgspec import Struct

from sidecar.config import Settings, TopicSettings
from sidecar.core import Format, Schema, SchemaRef, Side
from sidecar.errors import Cause, Option, Refused, quote
from sidecar.framing import FRAMINGS
from sidecar.schemas.memory import text_bytes
from sidecar.serializers.writers import Writers

MAX_TOPICS = 50
MAX_TEXT_BYTES = 4 * 2**20  # of all their schemas


class Topic(Struct):
    name: str
    settings: TopicSettings
    key: Schema | Format
    value: Schema | Format
    unconfigured: bool = False  # it has no schema and no format, so each request must ask for JSON

    @property
    def text_bytes(self) -> int:
        return sum(text_bytes(each) for each in (self.key, self.value) if isinstance(each, Schema))


def checked_names(names: Iterable[str]) -> list[str]:
    """In one order, so that the same topics give the same document."""
    distinct = sorted(set(names))
    if "" in distinct:
        raise Refused("a topic's name is empty")
    if len(distinct) > MAX_TOPICS:
        raise Refused(
            f"a document describes at most {MAX_TOPICS} topics", remedy="ask for fewer topics at a time"
        )
    return distinct


async def look_up(settings: Settings, writers: Writers, names: list[str]) -> list[Topic]:
    topics: list[Topic] = []
    for name in names:
        try:
            topics.append(await _look_up(settings.topic(name), writers, name))
        except Refused as error:
            raise about(name, error) from None
        if sum(topic.text_bytes for topic in topics) > MAX_TEXT_BYTES:
            raise Refused(
                f"these topics' schemas are over {MAX_TEXT_BYTES} bytes long",
                Cause.TOO_LARGE,
                remedy="ask for fewer topics at a time",
            )
    return topics


def about(topic: str, error: Refused) -> Refused:
    return Refused(f"cannot describe topic {quote(topic)}: {error.problem}", error.cause, remedy=error.remedy)


async def _look_up(settings: TopicSettings, writers: Writers, name: str) -> Topic:
    async def choose(side: Side, format: str | None) -> Schema | Format:
        writer = await writers.choose((name, side, SchemaRef(), None, None), fresh=True)
        return writer.schema or Format((format or "string").upper())

    if settings.value_subject_strategy != "topic_name":
        raise Refused(
            f"its subjects are named after its records ({settings.value_subject_strategy}), "
            "so it has no one type",
            remedy="use the general document",
        )
    key = await choose("key", settings.key_format)
    try:
        return Topic(name, settings, key, await choose("value", settings.value_format))
    except Refused as error:
        # Bare JSON must not be offered where readers expect a schema.
        framing = FRAMINGS[settings.framing]
        expects_schema = settings.value_format or framing.uses_single_object or settings.auto_register
        if error.option is not Option.VALUE_FORMAT or expects_schema:
            raise
    return Topic(name, settings, key, Format.JSON, unconfigured=True)
