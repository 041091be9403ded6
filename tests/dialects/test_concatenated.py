import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.dialects.concatenated import Splitter, each_value

AWKWARD = st.text('{}[]"\\ \n,é🚚', max_size=6)
VALUES = st.recursive(
    AWKWARD | st.integers() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(AWKWARD, inner, max_size=3),
    max_leaves=8,
)


@st.composite
def objects(draw):
    value = draw(st.dictionaries(AWKWARD, VALUES, max_size=3))
    indent = draw(st.sampled_from([None, 1]))
    return json.dumps(value, indent=indent, ensure_ascii=draw(st.booleans())).encode()


@given(st.lists(objects(), min_size=1, max_size=6), st.sampled_from([b"", b"\n", b" \r\n\t"]), st.data())
def test_any_cutting_gives_each_object_once_and_whole(texts, gap, data):
    body = gap.join(texts) + gap
    cuts = sorted(data.draw(st.lists(st.integers(0, len(body)), max_size=12)))
    splitter, found = Splitter(), []
    for start, end in zip([0, *cuts], [*cuts, len(body)], strict=True):
        if complete := splitter.feed(body[start:end]):
            found += [value.strip() for value in each_value(complete)]
    assert found == texts
    assert not splitter.held


@given(st.lists(objects(), min_size=1, max_size=4))
def test_an_object_is_given_with_its_last_byte(texts):
    splitter = Splitter()
    for text in texts:
        given_back = [splitter.feed(bytes([byte])) for byte in text]
        assert given_back == [b""] * (len(text) - 1) + [text]


@pytest.mark.parametrize("broken", [b'{"a":}{"b":1}', b'{"a":"\\ud83d"} {}', b",{}", b'{"a":' + b"[" * 5000])
def test_what_follows_broken_json_is_left_in_one_piece(broken):
    assert list(each_value(b'{"a":"}{"}' + broken)) == [b'{"a":"}{"}', broken]
