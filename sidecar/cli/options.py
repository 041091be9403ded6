"""The flags that name a configuration, shared by the commands that need one."""

import os
from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from sidecar.config.load import load_settings
from sidecar.logs import log_as_json

_OPTIONS = {
    "host": ("ADDRESS", "Address to listen on.  [default: 127.0.0.1]"),
    "port": ("PORT", "Port to listen on.  [default: 8082, or 9443 with TLS]"),
    "socket": ("PATH", "Unix socket to listen on, in place of an address."),
    "state": ("DIR", "Folder for idempotency keys and the spool."),
    "kafka": ("HOST:PORT[,...]", "Kafka bootstrap servers."),
    "registry": ("URL", "Schema registry."),
    "schemas": ("DIR", "Folder of schemas known ahead of time."),
    "pulsar": ("URL", "Pulsar service, in place of Kafka."),
    "pulsar_admin": ("URL", "Pulsar admin API."),
}
SERVICES = ("kafka", "registry", "schemas", "pulsar", "pulsar_admin")


def with_settings(*flags: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Adds --config and those flags, and passes the command the Settings as its first argument."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def run(config: str | None, **arguments: Any) -> None:
            log_as_json()
            settings = load_settings(config, os.environ, {flag: arguments.pop(flag) for flag in flags})
            log_as_json(settings.log_level)
            command(settings, **arguments)

        for flag in reversed(flags):
            metavar, help = _OPTIONS[flag]
            click.option(f"--{flag.replace('_', '-')}", metavar=metavar, help=help)(run)
        click.option(
            "--config", metavar="FILE", help="YAML settings. Flags beat SIDECAR_* variables, which beat it."
        )(run)
        return run

    return decorate
