import uuid

from tests.cli.commands import record_schema, run, tail

MONEY = record_schema("Money", cents="long")


def pull(registry, folder, *args):
    return run("schemas", "pull", *args, "--registry", registry.url, "--schemas", folder)


def names(folder):
    return sorted(file.name for file in folder.iterdir())


def test_serve_and_tail_work_from_a_pulled_folder_alone(kafka, registry, start_sidecar, tmp_path):
    topic, folder = kafka.create_topic(), tmp_path / "new" / "schemas"
    money = registry.register(f"types/{topic}", MONEY)
    references = [{"name": "Money", "subject": f"types/{topic}", "version": 1}]
    first = registry.register(f"{topic}-value", record_schema("Bill", note="string"))
    second = registry.register(f"{topic}-value", record_schema("Bill", total="Money"), references=references)
    latest = [
        f"{topic}-value.v2.id{second}.avsc",
        f"{topic}-value.v2.refs.json",
        f"types%2F{topic}.v1.id{money}.avsc",
    ]

    assert pull(registry, folder, f"{topic}-value", "--latest").returncode == 0
    assert names(folder) == latest
    assert pull(registry, folder, "--topic", topic).returncode == 0
    assert names(folder) == [f"{topic}-value.v1.id{first}.avsc", *latest]

    bill = {"total": {"cents": 250}}
    for registry_flags in ([], ["--registry", registry.url]):
        sidecar = start_sidecar("--kafka", kafka.servers, "--schemas", folder, *registry_flags)
        reply = sidecar.post(f"/producers/{topic}", {"records": [{"value": bill}]}).checked()
        assert reply.json["value_schema_id"] == second
    assert [line["value"] for line in tail(topic, "--kafka", kafka.servers, "--schemas", folder)] == [
        bill
    ] * 2


def test_every_subject_is_pulled_by_default(registry, registry_proxy, tmp_path):
    subject = f"all-{uuid.uuid4().hex}"
    proto = registry.register(f"{subject}-a", 'syntax = "proto3";\nmessage A { int32 n = 1; }', "PROTOBUF")
    json = registry.register(f"{subject}-b", '{"properties": {}}', "JSON")
    # Other tests leave broken schemas in the registry, so its list is cut down to these two.
    forward = registry_proxy.answer
    listing = 200, "application/json", f'["{subject}-a","{subject}-b"]'.encode()
    registry_proxy.answer = lambda method, path, *rest: (
        listing if path == "/subjects" else forward(method, path, *rest)
    )

    assert pull(registry_proxy, tmp_path).returncode == 0
    assert names(tmp_path) == [f"{subject}-a.v1.id{proto}.proto", f"{subject}-b.v1.id{json}.json"]


def test_nothing_is_saved_if_a_subject_is_unknown_or_would_stop_the_start(registry, tmp_path):
    subject = f"clash-{uuid.uuid4().hex}"
    registry.register(subject, record_schema("At", at="long"))
    registry.register(subject, record_schema("At", at={"type": "long", "logicalType": "timestamp-millis"}))

    mistyped = pull(registry, tmp_path, subject, subject[:-1])
    clashing = pull(registry, tmp_path, subject)

    assert mistyped.returncode == 1 and f'did you mean "{subject}"' in mistyped.stderr
    assert clashing.returncode == 1 and "differ only in logical types" in clashing.stderr
    assert names(tmp_path) == []
