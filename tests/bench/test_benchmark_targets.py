from dataclasses import replace

from benchmarks import grid
from benchmarks.grid import BASE, LONE, SINGLE
from benchmarks.results import BARE_ECHO, US, Result, best_peer
from benchmarks.servers import Server
from benchmarks.targets import judge

EVENTS = replace(BASE, route="events")


def measured(cell, server, efficiency, **figures):
    return Result(cell, server, records_per_cpu_second=efficiency, **{"peak_mb": 60} | figures)


def peer(cell, kind, efficiency):
    return measured(cell.for_peer(kind), kind, efficiency)


def target(claim, *results, baseline=None):
    return next(t for t in judge(list(results), baseline) if t.claim.startswith(claim))


def avro_target(*results):
    return target("Avro, 100 a request: records", *results)


def test_our_worst_route_over_the_best_instance_of_the_best_peer_decides():
    found = avro_target(
        measured(BASE, US, 240),
        measured(EVENTS, US, 120),
        peer(BASE, "light4j", 30),
        peer(BASE, "bento", 20),
        peer(BASE, "bento", 60),
        peer(replace(BASE, format="json"), "connect", 1000),
    )

    assert (found.worst, found.verdict) == ((2, "events-avro-100"), "missed")


def test_a_target_is_not_met_by_a_peer_that_failed_or_was_absent():
    ahead = [measured(BASE, US, 120), peer(BASE, "light4j", 30)]
    failed = Result(BASE.for_peer("connect"), "connect", error="answered 500")

    assert avro_target(*ahead).verdict == "met"
    assert avro_target(*ahead, failed).verdict == "incomplete"
    assert avro_target(measured(BASE, US, 120)).verdict == "not measured"


def test_a_baseline_or_a_limit_is_not_a_peer():
    results = [measured(SINGLE, US, 100), measured(SINGLE, "old", 50), measured(SINGLE, BARE_ECHO, 125)]

    assert best_peer(results, SINGLE) is None
    assert target("1 a request: CPU over a bare echo", *results).misses == [(1.25, SINGLE.name)]


def test_a_lone_callers_latency_is_held_to_the_baselines():
    results = measured(LONE, US, 1, p50_ms=0.5), measured(LONE, "old", 1, p50_ms=0.4)

    assert target("A lone caller", *results, baseline="old").misses == [(1.25, LONE.name)]
    assert target("A lone caller", *results).verdict == "not measured"


def test_tls_is_set_against_a_plain_peer_and_a_feature_that_changes_the_records_against_none():
    plain = peer(BASE, "bento", 30)

    assert best_peer([plain], replace(BASE, feature="tls")) is plain
    assert best_peer([plain], replace(BASE, feature="dead-letter")) is None


def test_a_peer_gets_its_own_route_in_the_cells_that_it_is_set_up_for():
    bento = Server("bento", "", 0, patterns=("encode-lines-*", "value-*"))
    ours = grid.select(["light4j-avro-100", "v2-avro-1", "events-json-1", "v3-avro-stream", "pulsar"])

    assert [cell.name for cell in map(bento.cell_for, ours) if cell] == [
        "encode-lines-avro-100",
        "value-json-1",
    ]


def test_a_cell_at_half_load_follows_the_one_that_sets_its_rate():
    jobs = grid.by_job(grid.select(["events-avro-100-half"]))

    assert [[cell.name for cell in job] for job in jobs] == [["events-avro-100"], ["events-avro-100-half"]]
