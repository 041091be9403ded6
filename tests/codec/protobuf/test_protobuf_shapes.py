"""Messages narrow enough to be read into Structs, where the other tests' widest schemas are read as dicts."""

import pytest

from sidecar.codec.protobuf.shapes import Shapes
from sidecar.errors import InvalidValue
from tests.codec.protobuf.samples import NARROW, descriptor, encode, library_bytes


def test_a_message_is_shaped_except_where_it_holds_itself():
    shapes = Shapes(descriptor(NARROW), False)
    assert {field.name for field in shapes.shaped_fields} == {"first_line", "lines", "by_sku"}


@pytest.mark.parametrize(
    "value",
    [
        {"order_id": "a", "first_line": {"unitPrice": 1.5}, "by_sku": {"a": {"unit_price": 2}}},
        {"orderId": None, "firstLine": None, "lines": None, "email": None, "pager": 0},
        {"extra": None, "more_extra": None},
        {"parent": {"parent": {"lines": [{}, {"count": "7"}]}}},
        {"lines": [{"count": 1}, {"count": 2.0}]},
    ],
)
def test_accepts(value):
    assert encode(NARROW, value) == library_bytes(NARROW, value)


@pytest.mark.parametrize(
    ("value", "said"),
    [
        ({"orderId": None, "order_id": "a"}, "value.order_id: the same field is also given"),
        ({"orderId": "a", "order_id": None}, "value.order_id: the same field is also given"),
        ({"email": "", "pager": 0}, "value.pager: the oneof"),
        ({"lines": [{}, None]}, "value.lines[1]: expected an object (Line), got null"),
        (
            {"first_line": {"cuont": 1}},
            'value.first_line.cuont: Line has no such field; did you mean "count"?',
        ),
        ({"bySku": {"a": {"unit_price": True}}}, "value.bySku.a.unit_price: expected a double"),
        ({"firstLine": []}, "value.firstLine: expected an object"),
    ],
)
def test_refuses(value, said):
    with pytest.raises(InvalidValue) as caught:
        encode(NARROW, value)
    assert said in caught.value.located("value")


def test_unknown_fields_can_be_ignored():
    sent = {"other": 1, "lines": [{"other": [], "count": 1}]}
    assert encode(NARROW, sent, ignore_unknown_fields=True) == library_bytes(
        NARROW, {"lines": [{"count": 1}]}
    )
