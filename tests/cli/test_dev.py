import shlex

import pytest

from tests.cli.commands import parse_line, record_schema, tail
from tests.services.process import wait_until


def printed(dev, words):
    def lines():
        return [line.strip() for line in dev.log().splitlines() if words in line]

    return wait_until(lines, f"a line with {words}")


@pytest.mark.parametrize("own_schemas", [False, True])
def test_records_are_shown_as_they_land_and_the_printed_tail_command_agrees(
    start_sidecar, tmp_path, own_schemas
):
    (tmp_path / "test1-value.avsc").write_text(record_schema("WithoutId", count="long"))
    dev = start_sidecar("dev", *(["--schemas", tmp_path] if own_schemas else []))
    [suggested] = printed(dev, "sidecar tail")
    record = {"key": "alice", "value": {"count": 2}, "timestamp": 1767225600000}

    dev.post("/producers/test1?dryRun=true", {"records": [record]}).checked()
    dev.post("/producers/test1", {"records": [record]}).checked()

    [shown] = map(parse_line, printed(dev, '{"topic"'))
    assert shown.items() >= record.items()
    assert shown["valueSchema"]["id"] == (1 if own_schemas else 13)
    assert tail(*shlex.split(suggested)[2:]) == [shown]
