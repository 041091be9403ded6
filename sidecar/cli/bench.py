import click


@click.command("bench")
@click.argument("topic")
def command(topic: str) -> None:
    """Load-test a running sidecar. It writes real records to TOPIC."""
    raise click.ClickException("this build has no load generator yet")
