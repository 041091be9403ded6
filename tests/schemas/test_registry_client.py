"""Answers that Confluent's server gives and Apicurio cannot, from a fake."""

import pytest
from aiohttp import web

from sidecar.config import RegistrySettings
from sidecar.core import Format, SchemaRef
from sidecar.errors import BadSchema, Refused, Unavailable
from sidecar.schemas.registry import RegistryClient


@pytest.fixture
async def fake():
    answers = {}

    async def answer(request):
        found = answers.get(request.raw_path)
        if isinstance(found, web.StreamResponse):
            return found
        return web.json_response(found or {"error_code": 40401}, status=200 if found else 404)

    runner = web.ServerRunner(web.Server(answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    client = RegistryClient(RegistrySettings(url=f"http://127.0.0.1:{runner.addresses[0][1]}"))
    yield client, answers
    await client.close()
    await runner.cleanup()


def document(id, version=1, **more):
    return {"schema": '"int"', "id": id, "version": version, "guid": "unknown fields are passed over", **more}


async def test_an_id_under_many_subjects_is_found_past_the_first_page(fake):
    client, answers = fake
    answers["/schemas/ids/7/versions?offset=0&limit=500&subject=a%2Fb%20c"] = [
        {"subject": f"s{n}", "version": 1} for n in range(500)
    ]
    answers["/schemas/ids/7/versions?offset=500&limit=500&subject=a%2Fb%20c"] = [
        {"subject": "a/b c", "version": 3}
    ]
    answers["/subjects/a%2Fb%20c/versions/3"] = document(7, 3)
    schema = await client.fetch(SchemaRef(subject="a/b c", id=7))
    assert (schema.format, schema.version, schema.id) == (Format.AVRO, 3, 7)
    assert await client.fetch(SchemaRef(subject="other", id=7)) is None


async def test_references_stay_in_their_subjects_context(fake):
    client, answers = fake
    answers["/schemas/ids/1/versions?offset=0&limit=500&subject=:.team:a"] = [
        {"subject": ":.team:a", "version": 1}
    ]
    answers["/subjects/:.team:a/versions/1"] = document(
        1, references=[{"name": "B", "subject": "b", "version": 1}]
    )
    answers["/subjects/:.team:b/versions/1?deleted=true"] = document(2)
    answers["/subjects/b/versions/1?deleted=true"] = document(99)
    [(name, reference)] = (await client.fetch(SchemaRef(subject=":.team:a", id=1))).references
    assert (name, reference.id) == ("B", 2)


async def test_references_that_go_round_are_refused(fake):
    client, answers = fake
    circular = document(1, references=[{"name": "A", "subject": "a", "version": 1}])
    answers["/subjects/a/versions/1"] = answers["/subjects/a/versions/1?deleted=true"] = circular
    with pytest.raises(BadSchema, match="go round"):
        await client.fetch(SchemaRef(subject="a", version=1))


async def test_a_rule_for_writers_is_not_skipped(fake):
    client, answers = fake
    idle = [{"name": "old", "mode": "WRITE", "disabled": True}, {"name": "readers", "mode": "READ"}]
    answers["/subjects/a/versions/1"] = document(
        1, ruleSet={"domainRules": idle, "migrationRules": [{"name": "m"}]}
    )
    answers["/subjects/a/versions/2"] = document(
        2, ruleSet={"domainRules": [{"name": "encryptPII", "mode": "WRITEREAD"}]}
    )
    assert (await client.fetch(SchemaRef(subject="a", version=1))).id == 1
    with pytest.raises(BadSchema, match="encryptPII"):
        await client.fetch(SchemaRef(subject="a", version=2))


@pytest.mark.parametrize(
    "response",
    [
        {"status": 404, "text": "<html>Not Found</html>"},
        {"status": 200, "text": "<html>Log in</html>"},
        {"status": 302, "headers": {"Location": "/subjects/b/versions/latest"}},
    ],
)
async def test_a_strange_answer_never_reads_as_no_schema(fake, response):
    client, answers = fake
    answers["/subjects/a/versions/latest"] = web.Response(**response)
    answers["/subjects/b/versions/latest"] = document(1)
    with pytest.raises(Unavailable, match=r"registry\.url"):
        await client.fetch(SchemaRef(subject="a"))


async def test_a_namesake_in_another_context_is_not_taken_for_the_subject(fake):
    client, answers = fake
    staged = document(2, subject=":.staging:a")
    answers["/subjects/a/versions/latest"] = answers["/subjects/a/versions/1"] = answers["/subjects/a"] = (
        staged
    )
    answers["/schemas/ids/2/versions?offset=0&limit=500&subject=a"] = [
        {"subject": ":.staging:a", "version": 1}
    ]
    by_text = SchemaRef(Format.AVRO, "a", text='"int"')
    for ref in (
        SchemaRef(subject="a"),
        SchemaRef(subject="a", version=1),
        SchemaRef(subject="a", id=2),
        by_text,
    ):
        assert await client.fetch(ref) is None

    # The default context has a version 1 too, but the text is still only in the other.
    answers["/subjects/a/versions"] = [1]
    answers["/subjects/a/versions/1"] = document(5, subject="a", schema='"long"')
    assert await client.fetch(by_text) is None


@pytest.mark.parametrize("real", ["b", ":.staging:b", ":.staging:alias"])
async def test_an_alias_is_followed_with_nothing_cached(fake, real):
    client, answers = fake
    answers["/schemas/ids/2/versions?offset=0&limit=500&subject=alias"] = [{"subject": real, "version": 1}]
    answers["/subjects/alias/versions"] = [1, 2]
    answers["/subjects/alias/versions/1"] = document(2, subject=real)
    answers["/subjects/alias/versions/latest"] = document(3, 2, subject=real)
    assert (await client.fetch(SchemaRef(subject="alias", id=2))).version == 1
    assert (await client.fetch(SchemaRef(subject="alias"))).id == 3


async def test_a_reader_takes_an_id_and_its_deleted_references_from_its_topics_context(fake):
    client, answers = fake
    reference = {"name": "B", "subject": "b", "version": 1}
    answers["/schemas/ids/1"] = {"schema": '"long"', "subject": "other-value"}
    answers["/schemas/ids/1?subject=t-value"] = {
        "schema": '"B"',
        "subject": ":.staging:t-value",
        "references": [reference],
    }
    answers["/subjects/:.staging:b/versions/1?deleted=true"] = document(8, subject=":.staging:b")
    assert (await client.read_id(1, "t-value")).references[0][1].id == 8
    assert (await client.read_id(1, "u-value")).text == '"long"'


@pytest.mark.parametrize("subject", ["shop.Pay", "t-shop.Pay"])
async def test_an_id_that_two_contexts_could_have_put_on_a_topic_is_not_guessed(fake, subject):
    client, answers = fake
    answers["/schemas/ids/1"] = {"schema": '{"type":"record","name":"Pay","fields":[]}', "subject": subject}
    answers["/schemas/ids/1?subject=t-value"] = {"schema": '"int"', "subject": ":.staging:t-value"}
    with pytest.raises(Refused, match=r"registry\.context"):
        await client.read_id(1, "t-value")


async def test_only_the_subjects_of_our_context_are_listed(fake):
    client, answers = fake
    answers["/subjects"] = [":.staging:a", "b"]
    assert await client.subjects() == ["b"]
