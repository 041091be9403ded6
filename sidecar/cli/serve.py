import logging

import click
import uvloop

from sidecar import app
from sidecar.cli.options import SERVICES, with_settings
from sidecar.config import Settings
from sidecar.process import share_one_heap
from sidecar.schemas.folder import load_folder

log = logging.getLogger(__name__)


@click.command("serve")
@with_settings("host", "port", "socket", "state", *SERVICES)
def command(settings: Settings) -> None:
    """Run the sidecar."""
    share_one_heap()
    uvloop.run(_serve(settings))


async def _serve(settings: Settings) -> None:
    async with app.running(app.open_backend(settings), load_folder(settings.schemas)) as (_, url):
        log.info("listening on %s", url)
        await app.until_signalled()
