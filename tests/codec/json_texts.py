"""JSON text in the many ways that senders spell it."""

import json
from decimal import Decimal

from hypothesis import strategies as st

NAMES = ["a", "b", "c", ":", '"', "\\u003a", "é🚚"]
numbers = st.sampled_from(["0", "1", "2", "3", "1.0", "1.5", "2.00000000000000000001"]) | st.builds(
    "{}{}{}{}".format,
    st.sampled_from(["", "-"]),
    st.integers(0, 10**22),
    st.sampled_from(["", "", ".0", ".50", ".000000000000000000001"]),
    st.sampled_from(["", "", "e2", "E+1", "e-3"]),
)


def _spell(text, style):
    if style == "escape all":
        return '"' + "".join(f"\\u{unit}" for unit in text.encode("utf-16-be").hex(" ", 2).split()) + '"'
    return json.dumps(text, ensure_ascii=style == "ascii")


def _strings(texts):
    return st.builds(_spell, texts, st.sampled_from(["plain", "ascii", "escape all"]))


def json_texts(*, repeats=False):
    def containers(values):
        members = st.lists(
            st.tuples(_strings(st.sampled_from(NAMES)), st.sampled_from([":", " : "]), values),
            max_size=4,
            unique_by=None if repeats else lambda member: json.loads(member[0]),
        )
        objects = members.map(lambda pairs: "{" + ",\n".join(map("".join, pairs)) + "}")
        return objects | st.lists(values, max_size=4).map(lambda items: f"[{', '.join(items)}]")

    strings = _strings(st.sampled_from(NAMES) | st.text(max_size=5))
    return st.recursive(
        numbers | strings | st.sampled_from(["true", "false", "null"]), containers, max_leaves=8
    )


def parse_exactly(text):
    return json.loads(text, parse_float=Decimal)
