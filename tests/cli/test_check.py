import socket

from tests.cli.commands import as_user, config_file, record_schema, run
from tests.services.process import HOST, free_port

TALLY = record_schema("Tally", count="int")


def check(*args):
    """Its status, and each line's verdict and text by what the line is about."""
    done = run("check", *args)
    assert done.stderr == ""
    lines = (line.split(": ", 1) for line in done.stdout.splitlines() if ": " in line)
    return done.returncode, {start[6:]: f"{start[:4].strip()} {text}" for start, text in lines}


def test_a_sound_set_up_passes_without_writing_or_binding(kafka, registry, tmp_path):
    topic, bare = kafka.create_topic(), kafka.create_topic()
    id = registry.register(f"{topic}-value", TALLY)
    (tmp_path / f"{topic}-value.v1.id{id}.avsc").write_text(TALLY)
    config = {
        "kafka": {"servers": kafka.servers, "create_topics": True},
        "registry": registry.url,
        "schemas": str(tmp_path),
        "topics": {topic: {"framing": "fingerprint"}, bare: {}, "not-yet": {"value_format": "json"}},
    }
    with socket.create_server((HOST, 0)) as taken:
        status, lines = check("--config", config_file(tmp_path, config), "--port", taken.getsockname()[1])

    assert status == 0, lines
    assert lines["schema folder"] == "ok all schemas (1) compile and agree with the registry"
    assert lines[f"topic {topic} value"].startswith(f'ok version 1 of "{topic}-value" (AVRO, id {id})')
    assert lines[f"topic {bare} value"].startswith("warn") and "value_format" in lines[f"topic {bare} value"]
    assert lines["topic not-yet"].startswith("warn does not exist")
    assert kafka.read(topic) == []


def test_a_spool_with_no_folder_and_a_redis_that_is_away(kafka, tmp_path):
    away = {"idempotency": {"redis_url": f"redis://{HOST}:{free_port()}"}}
    for config, says in (({"topic_defaults": {"spool": True}}, "--state DIR"), (away, "redis_url")):
        status, lines = check("--config", config_file(tmp_path, config | {"kafka": kafka.servers}))
        assert status == 1 and lines["state"].startswith("FAIL") and says in lines["state"]


def test_each_topic_says_what_to_fix(kafka, registry, tmp_path):
    unlisted, not_avro, broken, folderless = (kafka.create_topic() for _ in range(4))
    registry.register(f"{unlisted}-value", TALLY)
    registry.register(f"{not_avro}-value", '{"properties": {"n": {"type": "integer"}}}', "JSON")
    registry.register(f"{broken}-key", '{"properties": {"n": {"$ref": "#/definitions/lost"}}}', "JSON")
    topics = {
        unlisted: {"framing": "fingerprint"},
        not_avro: {"framing": "embedded"},
        broken: {"value_format": "json"},
        folderless: {"framing": "fingerprint"},
        "mistyped": {"value_format": "avro"},
    }
    config = {"kafka": kafka.servers, "registry": registry.url, "topics": topics}

    status, lines = check("--config", config_file(tmp_path, config))

    failed = {about: line for about, line in lines.items() if line.startswith("FAIL")}
    expected = {
        f"topic {unlisted} value": "schema folder, which lacks it",
        f"topic {not_avro} value": "Avro only",
        f"topic {broken} key": "#/definitions/lost",
        f"topic {folderless} value": "--schemas",
        "topic mistyped": "there is no topic",
        "topic mistyped value": "value_format is avro",
    }
    assert status == 1 and failed.keys() == expected.keys()
    for about, advice in expected.items():
        assert advice in failed[about]


def test_a_folder_that_contradicts_the_registry_or_does_not_compile(kafka, registry, tmp_path):
    subject = f"{kafka.create_topic()}-value"
    registry.register(subject, TALLY)
    file = tmp_path / f"{subject}.v1.avsc"
    for text, problem in [(record_schema("Tally", count="long"), "contradicts"), ('"itn"', "itn")]:
        file.write_text(text)
        status, lines = check("--kafka", kafka.servers, "--registry", registry.url, "--schemas", tmp_path)
        assert status == 1 and lines["schema folder"].startswith(f"FAIL {file.name}")
        assert problem in lines["schema folder"]


def test_what_would_stop_the_start_is_all_reported_at_once(kafka, registry_proxy, tmp_path):
    registry_proxy.authorization = "Bearer right"
    config = {
        "host": "0.0.0.0",
        "tls": {"cert_file": str(tmp_path / "missing.pem")},
        "kafka": {"servers": kafka.servers, "properties": {"batch.num.messages": "many"}},
        "registry": {"url": registry_proxy.url, "token": "wrong"},
    }

    status, lines = check("orders", "--config", config_file(tmp_path, config))

    assert status == 1
    expected = {"configuration": "auth", "tls": "cert_file", "broker": "batch.num", "registry": "credentials"}
    for about, advice in expected.items():
        assert lines[about].startswith("FAIL") and advice in lines[about]
    assert lines["topic orders"].startswith("skip")


def test_a_wrong_password_says_so(kafka, tmp_path):
    config = {"kafka": as_user(kafka, "bob", **{"sasl.password": "not-this-one"})}
    status, lines = check("--config", config_file(tmp_path, config))
    assert status == 1 and lines["broker"].startswith("FAIL Kafka authentication failed")
    assert "not-this-one" not in str(lines)


def test_a_topic_that_may_not_be_written_says_so(kafka, tmp_path):
    hidden, readable, writable = (kafka.create_topic() for _ in range(3))
    kafka.allow("bob", readable, "READ")
    kafka.allow("bob", writable, "WRITE")
    config = config_file(tmp_path, {"kafka": as_user(kafka, "bob")})

    status, lines = check(hidden, readable, writable, "--config", config)

    assert status == 1 and lines[f"topic {writable}"] == "ok exists"
    for topic in (hidden, readable):
        assert lines[f"topic {topic}"].startswith("FAIL") and "ACL to write" in lines[f"topic {topic}"]
