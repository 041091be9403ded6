import re
from pathlib import Path

import msgspec
import pytest

from sidecar.config import Settings
from sidecar.config.load import load_settings
from sidecar.errors import ConfigError

EXAMPLE = Path(__file__).parents[2] / "config" / "sidecar.yaml"


@pytest.fixture
def load(tmp_path):
    def load(content, environ=None, **flags):
        file = tmp_path / "sidecar.yaml"
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_settings(str(file), environ or {}, flags)

    return load


def test_flags_beat_variables_which_beat_the_file(load):
    content = "port: 1\nhost: file\nkafka:\n  servers: file:1\n  delivery_timeout: 9\nregistry: http://file"
    settings = load(content, {"SIDECAR_PORT": "2", "SIDECAR_KAFKA": "a:1, b:2"}, port=3, host=None)
    assert (settings.port, settings.host, settings.registry.url) == (3, "file", "http://file")
    assert (settings.kafka.servers, settings.kafka.delivery_timeout) == (("a:1", "b:2"), 9)


def test_variables_reach_nested_settings_and_kafka_properties(load):
    environ = {
        "SIDECAR_KAFKA_PROPERTIES_SASL_PASSWORD": "p\n",
        "SIDECAR_TOPIC_DEFAULTS_AUTO_REGISTER": "True",
    }
    settings = load("kafka: {properties: {sasl.username: u}}", environ)
    assert settings.kafka.properties == {"sasl.username": "u", "sasl.password": "p"}
    assert settings.topic("any").auto_register is True


def test_variables_that_kubernetes_injects_are_passed_over(load, caplog):
    assert load("", {"SIDECAR_PORT": "tcp://127.0.0.1:80", "SIDECAR_REGISTRI": "x"}) == Settings()
    assert 'did you mean "SIDECAR_REGISTRY"' in caplog.text


def test_a_topic_takes_the_defaults_that_it_does_not_set(load):
    settings = load(
        "topic_defaults: {framing: auto, auto_register: yes}\ntopics:\n  a: {auto_register: off}\n  007:"
    )
    assert (settings.topic("a").framing, settings.topic("a").auto_register) == ("auto", False)
    assert settings.topic("007") == settings.topic("other") == settings.topic_defaults


@pytest.mark.parametrize("password", ["0123", "no", "1e3", "1:30", "2027-01-02", "'null'"])
def test_text_stays_as_typed(load, password):
    assert load(f"registry:\n  password: {password}").registry.password == password.strip("'")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(load, encoding):
    content = "# é\r\nport: '8080' \r\ntopics:\r\n  a: &a\r\n    framing: AUTO\r\n  b:\r\n    <<: *a\r\n"
    settings = load(content.encode(encoding))
    assert (settings.port, settings.topic("b").framing) == (8080, "auto")


@pytest.mark.parametrize(
    ("content", "mentions"),
    [
        ("regsitry: x", 'did you mean "registry"'),
        (
            "topics: {a: {autoRegister: true}}",
            'topics.a.autoRegister" is not a setting; did you mean "auto_register"',
        ),
        ("port: 1\nport: 2", 'line 2: "port" is set twice'),
        ("port: 70000", "port"),
        ("limits: {max_body_bytes: 16MB}", "limits.max_body_bytes must be a whole number"),
        ("kafka: {delivery_timeout: nan}", "kafka.delivery_timeout"),
        ("topics: {a: {framing: raw}}", "one of"),
        ("kafka:\n\tservers: a", "line 2"),
        ("- a", "name: value"),
        ("registry: {password: [hunter2]}", "quotes"),
        ("registry:\n  password: hunter2: x", "line 2"),
        (b"host: \xe9", "UTF-8"),
    ],
)
def test_mistakes_are_named(load, content, mentions):
    with pytest.raises(ConfigError, match=re.escape(mentions)) as raised:
        load(content)
    assert "hunter2" not in str(raised.value)


def test_the_example_file_shows_every_setting_at_its_default(load):
    def names(section):
        for field in msgspec.structs.fields(section):
            yield field.name
            if isinstance(getattr(section, field.name), msgspec.Struct):
                yield from names(getattr(section, field.name))

    text = EXAMPLE.read_text()
    assert [name for name in names(Settings()) if not re.search(rf"\b{name}:", text)] == []
    settings = load(text)
    assert settings == Settings(
        kafka=msgspec.structs.replace(Settings().kafka, servers=settings.kafka.servers)
    )


@pytest.mark.parametrize("password", ["*S3cret", "!S3cret", "&S3cret", "!S3cret!x", "!env S3cret"])
def test_a_password_that_yaml_reads_as_markup_is_neither_dropped_nor_shown(load, password):
    with pytest.raises(ConfigError, match=r"line 2.*in quotes") as refusal:
        load(f"registry:\n  password: {password}\n")
    assert "S3cret" not in str(refusal.value)
    assert load(f"registry:\n  password: '{password}'\n").registry.password == password
