"""Running the command line as a user does."""

import json
import os
import subprocess
import sys
from decimal import Decimal

import yaml

COMMAND = [sys.executable, "-m", "sidecar"]
ENV = {name: value for name, value in os.environ.items() if not name.startswith("SIDECAR_")}


def run(*args):
    return subprocess.run([*COMMAND, *map(str, args)], env=ENV, capture_output=True, text=True, timeout=60)


def start(*args):
    pipe = subprocess.PIPE
    return subprocess.Popen([*COMMAND, *map(str, args)], env=ENV, stdout=pipe, stderr=pipe, text=True)


def parse_line(line):
    return json.loads(line, parse_float=Decimal)


def tail(*args):
    done = run("tail", *args)
    assert done.returncode == 0, done.stderr
    return list(map(parse_line, done.stdout.splitlines()))


def config_file(folder, config):
    file = folder / "sidecar.yaml"
    file.write_text(yaml.safe_dump(config))
    return file


def as_user(kafka, user, **overrides):
    """The `kafka` settings for the secure listener."""
    properties = kafka.client_properties(user) | overrides
    return {"servers": properties.pop("bootstrap.servers"), "properties": properties}


def record_schema(name, **fields):
    return json.dumps(
        {"type": "record", "name": name, "fields": [{"name": n, "type": t} for n, t in fields.items()]}
    )
