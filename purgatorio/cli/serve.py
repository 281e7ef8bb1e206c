"""The command that runs a server."""

from collections.abc import Callable
from pathlib import Path

from purgatorio.cli import tuning
from purgatorio.cli.options import command
from purgatorio.server.serving import run
from purgatorio.settings import FETCHING, POLICY, RELAY, SERVER, STORAGE, SYNC, Settings


@command(SERVER, POLICY, SYNC, FETCHING, STORAGE, RELAY)
def serve(settings: Settings, read_again: Callable[[], Settings], config: Path | None) -> None:
    """Run a GRASP server: a Nostr relay and git hosting on one port."""
    tuning.map_large_blocks_apart()
    run(settings, read_again, config)
