import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.specs.openapi import checks

from sidecar.backends.kafka.backend import KafkaNames
from sidecar.config import Settings
from sidecar.web.access import Access
from sidecar.web.routes import produce_routes
from tests.e2e.tallies import tally_schema
from tests.openapi.replies import with_closed_replies
from tests.pipeline.fakes import pipeline_over

EXAMPLES = 20  # for each route that takes a body
CHECKS = [
    schemathesis.checks.not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]


@pytest.fixture(scope="module")
def document(sidecar):
    return sidecar.request("GET", "/openapi.json").checked().json


async def test_the_document_lists_exactly_the_routes_and_switches_that_exist(document):
    def switches(operation):
        named = [
            parameter.get("$ref", "").rpartition("/")[2] for parameter in operation.get("parameters", ())
        ]
        return set(named) & {"dryRun", "atomic", "async", "split"}

    config = Settings()
    routes = produce_routes(config, pipeline_over(), Access(config, KafkaNames()))
    assert {
        (method.upper(), path): (switches(operation), operation.get("security") == [])
        for path, item in document["paths"].items()
        for method, operation in item.items()
        if method != "parameters"
    } == {(route.method, route.path): (set(route.switches), route.public) for route in routes}


def test_schemathesis_finds_no_server_error_and_no_undocumented_reply(
    sidecar, document, kafka, registry, monkeypatch
):
    # This shortcut of schemathesis's needs an older jsonschema-rs than ours. Its general generator does not.
    monkeypatch.setattr("schemathesis.specs.openapi._hypothesis._canonical_strategy_or_none", lambda *_: None)
    schemathesis.openapi.from_dict(document).validate()
    schema = schemathesis.openapi.from_dict(with_closed_replies(document))
    plain, typed = kafka.create_topic(partitions=2), kafka.create_topic()
    registry.register(f"{typed}-value", tally_schema())
    succeeded = set()

    def fuzz(operation):
        modes = [operation.as_strategy(generation_mode=GenerationMode.POSITIVE)]
        if operation.method == "post":
            modes.append(operation.as_strategy(generation_mode=GenerationMode.NEGATIVE))

        @given(st.one_of(modes), st.sampled_from([plain, plain, typed, None]))
        @settings(
            max_examples=EXAMPLES if operation.method == "post" else 6,
            suppress_health_check=list(HealthCheck),
            phases=[Phase.generate],
        )
        def run(case, topic):
            if topic and "topic" in case.path_parameters:
                case.path_parameters["topic"] = topic
            if case.call_and_validate(base_url=sidecar.url, checks=CHECKS).status_code < 300:
                succeeded.add(operation.label)

        run()

    for result in schema.get_all_operations():
        fuzz(result.ok())
    assert "POST /v3/clusters/{cluster}/topics/{topic}/records" in succeeded
