from hypothesis import given
from hypothesis import strategies as st

from sidecar.core import HeaderColumns, Messages, headers_size
from sidecar.pipeline.columns import count_headers, joined, messages_between
from sidecar.state.keys import pack
from sidecar.state.parcels import Parcel, pack_records
from sidecar.state.record_ids import add_record_ids


@st.composite
def messages(draw):
    count = draw(st.integers(1, 12))

    def column(of):
        return st.lists(of, min_size=count, max_size=count)

    names, contents = st.sampled_from(["a", "bb"]), st.binary(max_size=3)
    rows = column(st.lists(st.tuples(names, st.none() | contents), max_size=2))
    columns = st.dictionaries(names, column(contents), min_size=1).map(HeaderColumns)
    return Messages(
        "t", draw(column(st.none())), draw(column(contents)), None, draw(st.none() | rows | columns)
    )


def rows_of(each):
    return list(each.headers or [[]] * len(each.values))


def stored(each):
    return Parcel("t", 1, len(each.values), None, 1, "", pack(("t", None)), pack_records(each))


@given(messages(), st.data())
def test_a_record_keeps_its_headers_and_its_id_however_its_parcel_is_cut(given, data):
    own = rows_of(given)
    add_record_ids(given)
    checked = rows_of(given)
    assert [row[:-1] for row in checked] == own
    assert len({row[-1] for row in checked}) == len(own)
    assert rows_of(stored(given).messages()) == checked
    kept = sorted(data.draw(st.sets(st.sampled_from(range(len(own))), min_size=1)))
    for part in stored(given).only(kept), stored(given.only(kept)):
        assert rows_of(part.messages()) == [checked[index] for index in kept]
    assert rows_of(messages_between(given, kept[0], kept[-1] + 1)) == checked[kept[0] : kept[-1] + 1]


@given(st.lists(messages(), min_size=1, max_size=4))
def test_headers_in_columns_behave_as_their_rows(parts):
    whole, rows = joined(parts), [row for part in parts for row in rows_of(part)]
    assert rows_of(whole) == rows
    if whole.headers:
        assert [whole.headers[index] for index in range(len(rows))] == rows
        assert list(whole.headers[1:3]) == rows[1:3]
        assert count_headers(whole.headers) == sum(map(len, rows))
        assert headers_size(whole.headers) == sum(len(n) + len(v or b"") for row in rows for n, v in row)


def test_the_stored_form_of_headers_in_columns_is_read():
    records = bytes.fromhex("9892c0c092c40161c40162c0c0c01ec4017381a16892c40131c40132")
    parcel = Parcel("t", 1, 2, None, 1, "", pack(("t", None)), records)
    assert rows_of(parcel.messages()) == [
        [("h", b"1"), ("spool.id", b"s.0")],
        [("h", b"2"), ("spool.id", b"s.1")],
    ]
