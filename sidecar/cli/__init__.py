"""The `sidecar` command. Each subcommand is a module with a `command`, imported only when it is run."""

from importlib import import_module
from typing import Any

import click

from sidecar.errors import ConfigError, SidecarError

_COMMANDS = ("serve", "dev", "tail", "check", "schemas", "spool", "bench")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in _COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (ConfigError, SidecarError) as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="sidecar")
def main() -> None:
    """Publish to Kafka or Pulsar with one HTTP POST."""
