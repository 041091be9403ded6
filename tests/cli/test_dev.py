import shlex

import pytest

from tests.cli.commands import parse_line, record_schema, tail
from tests.services.process import HOST, free_port, wait_until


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


def test_it_follows_a_production_file_but_leaves_its_services_and_state_alone(start_sidecar, tmp_path):
    nowhere = f"{HOST}:{free_port()}"
    config = {
        "kafka": {"servers": nowhere, "properties": {"security.protocol": "SSL"}},
        "registry": f"http://{nowhere}",
        "idempotency": {"redis_url": f"redis://{nowhere}"},
        "state": str(tmp_path / "state"),
        "topics": {"logs": {"value_format": "json"}},
    }
    dev = start_sidecar("dev", config=config, env={"SIDECAR_LIMITS_MAX_RECORDS": "1"})
    [told] = printed(dev, "not used here")

    assert dev.post("/producers/logs", {"records": [{"value": 1}] * 2}).status == 413
    dev.post("/producers/logs", {"records": [{"value": {"a": 1}}]}, {"Idempotency-Key": "k"}).checked()

    [shown] = map(parse_line, printed(dev, '{"topic"'))
    assert (shown["topic"], shown["value"]) == ("logs", {"a": 1})
    assert all(name in told for name in ("kafka", "registry", "state"))
    assert not (tmp_path / "state").exists()


def test_on_an_address_for_others_it_answers_to_a_container_name(start_sidecar):
    dev = start_sidecar("dev", "--host", "127.1")  # loopback, in a spelling that is not taken for it
    assert dev.request("GET", "/producers/test1", headers={"Host": "sidecar:8082"}).status == 200
