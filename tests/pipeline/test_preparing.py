import asyncio

from hypothesis import given
from hypothesis import strategies as st

from sidecar.config import Limits, TopicSettings
from sidecar.core import Format, Schema
from sidecar.errors import BadSchema, Cause
from sidecar.pipeline.request import INDEPENDENT
from tests.pipeline.fakes import Broker, Registry, batch, pipeline_over, produce

INTS = Schema(Format.AVRO, '"int"', (), "t-value", 1, 7)


async def test_the_batches_of_one_request_share_a_lookup():
    registry = Registry(INTS)
    pipeline = pipeline_over(registry=registry)
    for requests in (1, 2):
        assert len(await produce(pipeline, [batch("1") for _ in range(20)])) == 20
        assert registry.fetches == requests


async def test_requests_that_share_a_failed_lookup_each_get_their_own_message():
    pipeline = pipeline_over(registry=Registry(BadSchema("no")))
    requests = ([batch("1", version=1) for _ in range(count)] for count in (2, 2, 1))
    errors = await asyncio.gather(*(produce(pipeline, each) for each in requests), return_exceptions=True)
    assert [error.message for error in errors] == ["batches[0]: no", "batches[0]: no", "no"]


async def test_auto_framing_fetches_the_id_that_a_json_schema_in_the_folder_lacks():
    pipeline = pipeline_over(
        registry=Registry(Schema(Format.JSONSCHEMA, "{}", (), "t-value", 1, 7)),
        folder=[Schema(Format.JSONSCHEMA, "{}", (), "t-value", 1)],
        topic_defaults=TopicSettings(framing="auto"),
    )
    [outcome] = await produce(pipeline, [batch("1", version=1)])
    assert outcome.messages.values == [b"\0\0\0\0\x071"]


@given(st.lists(st.lists(st.booleans(), min_size=1, max_size=40), min_size=1, max_size=4))
def test_independent_records_fail_alone_and_the_rest_keep_their_order(shape):
    async def run():
        broker, numbers = Broker(), iter(range(1000))
        texts = [[f'"{next(numbers)}"' if good else "1" for good in row] for row in shape]
        batches = [batch(*row, format=Format.STRING) for row in texts]
        outcomes = await produce(pipeline_over(broker), batches, options=INDEPENDENT)
        written = [value for sending in broker.sendings for value in sending]
        assert written == [str(n).encode() for n in range(sum(map(sum, shape)))]
        assert len(broker.sendings) <= 1
        for row, outcome in zip(texts, outcomes, strict=True):
            assert set(outcome.refused) == {at for at, text in enumerate(row) if text == "1"}
            assert all(outcome.receipt.offsets[at] == int(t[1:-1]) for at, t in enumerate(row) if t != "1")

    asyncio.run(run())


async def test_single_records_of_one_turn_share_a_sending_and_each_get_their_own_answer():
    broker = Broker()
    pipeline = pipeline_over(broker, folder=[INTS])
    texts = ["1", '"two"', "3", "null", "5"]
    one, two, three, tombstone, five = await asyncio.gather(
        *(produce(pipeline, [batch(text)]) for text in texts), return_exceptions=True
    )
    prefix = b"\0\0\0\0\x07"
    assert sorted(broker.sendings, key=len) == [
        [None],
        [prefix + b"\x02", prefix + b"\x06", prefix + b"\x0a"],
    ]
    assert two.message.startswith("records[0].value: expected an int")
    written = [value for sending in broker.sendings for value in sending]
    for [outcome] in (one, three, tombstone, five):
        assert [written[offset] for offset in outcome.receipt.offsets] == outcome.messages.values
    assert (pipeline.capacity.memory, pipeline.capacity.held, pipeline.capacity.records) == (0, {}, 0)


async def test_single_records_that_are_too_large_only_together_are_all_written():
    field = '{"name":"padding","type":"string","default":"%s"}' % ("x" * 600)
    padded = Schema(Format.AVRO, '{"type":"record","name":"R","fields":[%s]}' % field, (), "t-value", 1, 7)  # noqa: UP031
    broker = Broker()
    pipeline = pipeline_over(broker, folder=[padded], limits=Limits(max_body_bytes=500))
    answers = await asyncio.gather(*(produce(pipeline, [batch("{}")]) for _ in range(5)))
    assert sorted(outcome.receipt.offsets[0] for [outcome] in answers) == [0, 1, 2, 3, 4]
    [error] = await asyncio.gather(produce(pipeline, [batch("{}", "{}")]), return_exceptions=True)
    assert error.cause is Cause.TOO_LARGE


async def test_an_observer_that_fails_changes_no_answer():
    pipeline = pipeline_over()
    pipeline.observers.others.append(lambda *_: 1 / 0)
    [outcome] = await produce(pipeline, [batch("1", format=Format.JSON)])
    assert outcome.receipt.offsets == [0]
