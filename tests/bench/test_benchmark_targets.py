from dataclasses import replace

from benchmarks import grid
from benchmarks.grid import BASE
from benchmarks.results import US, Result
from benchmarks.targets import judge

V2 = replace(BASE, route="v2")


def measured(cell, server, efficiency):
    return Result(cell, server, records_per_cpu_second=efficiency, peak_mb=60)


def avro_target(*results):
    return next(t for t in judge(list(results)) if t.claim.startswith("Avro, 100 a request: records"))


def test_the_better_instance_of_the_better_peer_decides():
    target = avro_target(
        measured(BASE, US, 120),
        measured(BASE, "light4j", 30),
        measured(V2, US, 120),
        measured(V2, "confluent", 20),
        measured(V2, "confluent", 60),
    )

    assert (target.worst, target.verdict) == ((2, "v2-avro-100"), "missed")


def test_a_target_is_not_met_by_a_peer_that_failed_or_was_absent():
    ahead = [measured(BASE, US, 120), measured(BASE, "light4j", 30), measured(V2, US, 120)]

    assert avro_target(*ahead).verdict == "met"
    assert avro_target(*ahead, Result(V2, "confluent", error="answered 500")).verdict == "incomplete"
    assert avro_target(measured(BASE, US, 120)).verdict == "not measured"


def test_a_cell_at_half_load_follows_those_that_set_its_rate():
    names = [cell.name for cell in grid.select(["v2-avro-100-half"])]

    assert names == ["light4j-avro-100", "v2-avro-100", "v2-avro-100-half"]
