import asyncio

from msgspec import Raw

from sidecar.config import Settings, TopicSettings
from sidecar.core import NULL, Batch, Format, Schema, SchemaRef
from sidecar.errors import BadSchema
from sidecar.pipeline.produce import Pipeline
from sidecar.schemas.cache import SchemaCache
from sidecar.schemas.folder import SchemaFolder


class Services:
    """A registry with one answer, and a broker with no objections."""

    def __init__(self, answer):
        self.answer, self.fetches = answer, 0

    def subject(self, topic, side):
        return f"{topic}-{side}"

    async def fetch(self, ref):
        self.fetches += 1
        await asyncio.sleep(0.01)
        if isinstance(self.answer, Exception):
            raise self.answer
        return self.answer

    async def require_topic(self, name):
        pass

    async def check(self, messages):
        pass


def preparing(services, folder=(), **topic_settings):
    settings = Settings(topic_defaults=TopicSettings(**topic_settings))
    pipeline = Pipeline(settings, SchemaCache(services, SchemaFolder(folder)), services)

    def prepare(count, **ref):
        batches = [Batch("t", SchemaRef(), SchemaRef(**ref), [NULL], [Raw(b"1")], 1) for _ in range(count)]
        return pipeline.prepare(batches, pipeline.capacity.admit())

    return prepare


async def test_the_batches_of_one_request_share_a_lookup():
    services = Services(Schema(Format.AVRO, '"int"', (), "t-value", 1, 7))
    prepare = preparing(services)
    for requests in (1, 2):
        assert len(await prepare(20)) == 20
        assert services.fetches == requests


async def test_requests_that_share_a_failed_lookup_each_get_their_own_message():
    prepare = preparing(Services(BadSchema("no")))
    errors = await asyncio.gather(*(prepare(count, version=1) for count in (2, 2, 1)), return_exceptions=True)
    assert [error.message for error in errors] == ["batches[0]: no", "batches[0]: no", "no"]


async def test_auto_framing_fetches_the_id_that_a_json_schema_in_the_folder_lacks():
    services = Services(Schema(Format.JSONSCHEMA, "{}", (), "t-value", 1, 7))
    prepare = preparing(services, [Schema(Format.JSONSCHEMA, "{}", (), "t-value", 1)], framing="auto")
    [messages] = await prepare(1, version=1)
    assert messages.values == [b"\0\0\0\0\x071"]
