from pathlib import Path
from typing import Annotated

import typer

from purgatorio.cli.options import with_settings
from purgatorio.git.directory import DataDirectory
from purgatorio.settings import Settings


@with_settings()
def backup(
    settings: Settings,
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="A new directory, or an earlier backup.")
    ],
) -> None:
    """Make a consistent copy that can be served as it is. A repeat copies only new packs."""
    from purgatorio.ops.backup import back_up
    from purgatorio.ops.client import existing, explained
    from purgatorio.ops.display import describe_backup
    from purgatorio.ops.terminal import show

    source, target = existing(settings), DataDirectory(directory)
    with explained(target):
        done = back_up(source, target)
    show(describe_backup(done, target.root))
    raise typer.Exit(1 if done.damaged else 0)
