import json

import pytest

from sidecar.bench.bodies import in_batches
from sidecar.bench.record_file import read_records
from sidecar.errors import Refused

FIRST = '{"key":"é\u2028","value":{"n":0.12345678901234567890123}}'
SECOND = '{"value":null}'


def read(tmp_path, content, bare_values=False):
    file = tmp_path / "records"
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_records(file, bare_values=bare_values)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        f"{FIRST}\n{SECOND}",
        f"\r\n{FIRST}\r\n\r\n  {SECOND}\r\n",
        f"[\n  {FIRST},\n  {SECOND}\n]\n",
        f'{{\n  "records": [{FIRST}, {SECOND}]\n}}',
    ],
)
def test_every_layout_gives_the_same_records_with_their_digits(tmp_path, text, encoding):
    _, records = read(tmp_path, text.encode(encoding))

    assert [bytes(record).decode() for record in records] == [FIRST, SECOND]


def test_a_requests_fields_are_kept_and_the_last_batch_is_filled_from_the_start(tmp_path):
    fields, records = read(tmp_path, '{"valueSchemaId":7,"records":[{"value":1},{"value":2},{"value":3}]}')

    assert list(map(json.loads, in_batches(fields, records, 2))) == [
        {"valueSchemaId": 7, "records": [{"value": 1}, {"value": 2}]},
        {"valueSchemaId": 7, "records": [{"value": 3}, {"value": 1}]},
    ]


def test_bare_values_are_never_taken_for_records_or_requests(tmp_path):
    fields, records = read(tmp_path, '{"records": [1], "value": 2}', bare_values=True)

    assert (fields, list(map(bytes, records))) == (None, [b'{"value":{"records":[1],"value":2}}'])


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("", "holds no records"),
        ('{"records": []}', "holds no records"),
        ('{"records": 3}', "records must be an array"),
        ('{"value": 1}\n{"value": \n', "line 2"),
        ('[\n{"value": 1},\n]', "trailing comma"),
        ('{"value": 1}\n{"count": 2}\n', "line 2 is not a record.*add --values"),
        ('{"value": "é"}'.encode("latin-1"), "save it as UTF-8"),
        pytest.param("[" * 500_000, "nested too deeply", id="deep"),
    ],
)
def test_a_bad_file_is_refused_with_the_reason(tmp_path, content, reason):
    with pytest.raises(Refused, match=reason):
        read(tmp_path, content)
