"""A request of one record gets the same reply, whether or not it went together with others."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.core import Format, Messages, Outcome, Receipt, Schema, Stage
from sidecar.dialects import confluent_v2, light4j
from sidecar.dialects.confluent_v3 import read_records, to_batches
from sidecar.dialects.confluent_v3_reports import Reports, reply_each_in
from sidecar.pipeline.columns import joined, messages_between, receipt_between

SCHEMAS = st.sampled_from([None, Schema(Format.AVRO, "", (), "s", 2, 7), Schema(Format.AVRO, "", (), "s", 2)])
CLUSTER = "a\r\n\x0b\u2028cluster"


@st.composite
def outcomes(draw):
    count = draw(st.integers(1, 5))

    def column(of):
        return st.lists(of, min_size=count, max_size=count)

    payloads, numbers = column(st.none() | st.binary(max_size=3)), column(st.integers(0, 2**40))
    messages = Messages("t", draw(payloads), draw(payloads), None, None, None, draw(SCHEMAS), draw(SCHEMAS))
    ids = st.none() | column(st.text(max_size=3))
    written = st.builds(Receipt, numbers, numbers, st.just({}), st.none() | numbers, ids, st.booleans())
    receipt = draw(st.none() | written)
    return Outcome(messages, {}, receipt, Stage.WRITTEN if receipt else Stage.ACCEPTED)


def ways(dialect, records):
    if dialect == "v3":
        return Reports(CLUSTER, records).of_one, reply_each_in(CLUSTER)
    own = light4j.OneTopic(1) if dialect == "light4j" else confluent_v2.Produce(1)
    return own.reply, own.reply_each


@pytest.mark.parametrize("dialect", ["light4j", "v2", "v3"])
@given(outcomes())
def test_the_replies_are_those_of_each_alone(dialect, whole):
    alone, batches = [], []
    for at in range(len(whole.messages.values)):
        text = b'{"value":{"type":"JSON","data":1},"timestamp":%d}' % (1_800_000_000 + at)
        records = to_batches("t", read_records(text, 1000, None)[0], len(text))
        reply, reply_each = ways(dialect, records)
        receipt = whole.receipt and receipt_between(whole.receipt, at, at + 1)
        alone.append(reply([Outcome(messages_between(whole.messages, at, at + 1), {}, receipt, whole.stage)]))
        batches += records.batches
    assert reply_each(joined(batches), whole) == alone
