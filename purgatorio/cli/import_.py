from pathlib import Path
from typing import Annotated

import typer

from purgatorio.cli import tuning
from purgatorio.cli.options import AsJson, AuthKeyFile, with_settings
from purgatorio.settings import FETCHING, POLICY, SERVER, STORAGE, Settings

_SOURCES = "The old server's relay URL, or files of its events (- is standard input)."


@with_settings(FETCHING, STORAGE, SERVER, POLICY)
def import_(
    settings: Settings,
    names: Annotated[list[str], typer.Argument(metavar="SOURCE...", help=_SOURCES)],
    git_dir: Annotated[
        Path,
        typer.Option("--from", metavar="GIT_DIR", help="The old server's git data. Only read."),
    ],
    key_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The old server's secret key, to become ours."),
    ] = None,
    auth_key_file: AuthKeyFile = None,
    as_json: AsJson = False,
) -> None:
    """Move a whole ngit-grasp server here, and compare the two."""
    from purgatorio.importing.run import run_import

    tuning.stay_on_one_processor()
    raise typer.Exit(run_import(settings, names, git_dir, key_file, auth_key_file, as_json))
