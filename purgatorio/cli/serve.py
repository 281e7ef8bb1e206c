"""The commands that run a server, and that move one here."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import click

from purgatorio.cli import tuning
from purgatorio.cli.options import auth_key_option, command, json_switch
from purgatorio.server.serving import run
from purgatorio.settings import FETCHING, POLICY, RELAY, SERVER, STORAGE, SYNC, Settings

_SOURCES = "The old server's relay URL, or files of its events (- is standard input)."


@command(SERVER, POLICY, SYNC, FETCHING, STORAGE, RELAY)
def serve(settings: Settings, read_again: Callable[[], Settings], config: Path | None) -> None:
    """Run a GRASP server: a Nostr relay and git hosting on one port."""
    tuning.map_large_blocks_apart()
    run(settings, read_again, config)


@command(FETCHING, STORAGE, SERVER, POLICY)
@click.argument("names", nargs=-1, required=True, metavar="SOURCE...", help=_SOURCES)
@click.option(
    "--from",
    "git_dir",
    type=Path,
    required=True,
    metavar="GIT_DIR",
    help="The old server's git data. Only read.",
)
@click.option(
    "--key-file", type=Path, metavar="FILE", help="The old server's secret key, to become ours."
)
@auth_key_option
@json_switch
def import_(
    settings: Settings,
    names: Sequence[str],
    git_dir: Path,
    key_file: Path | None,
    auth_key_file: Path | None,
    as_json: bool,
) -> None:
    """Move a whole ngit-grasp server here, and compare the two."""
    from purgatorio.mirror.importing.moving import run_import  # A server need not load it.

    tuning.stay_on_one_processor()
    sys.exit(run_import(settings, list(names), git_dir, key_file, auth_key_file, as_json))
