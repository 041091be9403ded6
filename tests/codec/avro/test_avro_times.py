"""Times that were counted in another unit than their field's."""

from datetime import UTC, datetime

import pytest

from tests.codec.avro.avro_support import array, encode, logical, mapping, record, reference_bytes, refusal

PER_SECOND = {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}
UNITS = {"millis": "milliseconds", "micros": "microseconds", "nanos": "nanoseconds"}
FIRST, PAST_LAST = (int(datetime(year, 1, 1, tzinfo=UTC).timestamp()) for year in (2001, 2129))
MILLIS = logical("long", "timestamp-millis")
DATE = logical("int", "date")


@pytest.mark.parametrize("local", ["", "local-"])
@pytest.mark.parametrize("stored", UNITS)
@pytest.mark.parametrize("sent", PER_SECOND)
def test_the_years_2001_to_2128_are_taken_only_in_the_fields_own_unit(local, stored, sent):
    spec = logical("long", f"{local}timestamp-{stored}")
    low, high = FIRST * PER_SECOND[sent], PAST_LAST * PER_SECOND[sent]
    for number in (low + 1, 1798880017 * PER_SECOND[sent], high - 1):
        assert encode(spec, str(number), check_times=False) == reference_bytes("long", number)
        if UNITS[stored] == sent:
            assert encode(spec, str(number)) == reference_bytes("long", number)
        else:
            message = refusal(spec, str(number))
            assert f"looks like {sent}" in message
            assert "check_times: false" in message
    for number in (low - 1, high + 1, -low - 1):
        assert encode(spec, str(number)) == reference_bytes("long", number)


def test_a_whole_minute_may_be_in_1970_but_not_in_the_far_future():
    assert encode(MILLIS, "1728000000") == reference_bytes("long", 1728000000)
    assert "microseconds" in refusal(MILLIS, "1728000000000000")


def test_text_says_its_own_unit():
    assert encode(MILLIS, '"1970-01-21T19:41:20.017Z"') == reference_bytes("long", 1798880017)


@pytest.mark.parametrize(
    ("spec", "text"),
    [
        (MILLIS, "1798880400.000000000"),
        (MILLIS, "1798880400.123456789"),
        (MILLIS, "1799280000.000000000"),  # a midnight that is also a whole minute in 1970
        (MILLIS, '"1798880017"'),
        (array(MILLIS), "[1798880017]"),
        (["null", MILLIS], "1798880017"),
        (["null", MILLIS], '{"long":1798880017}'),
        (["null", MILLIS], '{"long.timestamp-millis":1798880017}'),
        ([MILLIS, "double"], "1798880017"),
        ([MILLIS, "bytes"], '"1798880017"'),
        ([MILLIS, mapping("long")], '{"long":1798880017}'),
        (record("Inner", at=(MILLIS, 1798880017)), "{}"),
        (record("Inner", at=([MILLIS, "double"], 1798880017)), "{}"),
        (DATE, "1798880017"),
    ],
)
def test_seconds_are_refused_however_they_arrive(spec, text):
    message = refusal(record("R", f=spec), f'{{"f":{text}}}')
    assert "looks like seconds" in message
    assert "check_times: false" in message


def test_a_date_is_in_the_years_1_to_9999():
    for days in (-719162, 2932896):
        assert encode(DATE, str(days)) == reference_bytes("int", days)
    for days in (-719163, 2932897, 20270304):
        assert "years 1 to 9999" in refusal(["null", DATE], str(days))
        assert "its default" in refusal(record("R", day=(DATE, days)), "{}")
        assert encode(record("R", day=(DATE, days)), "{}", check_times=False) == reference_bytes("int", days)
