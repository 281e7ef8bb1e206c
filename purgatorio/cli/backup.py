from pathlib import Path
from typing import Annotated

import typer

from purgatorio.cli.options import with_settings
from purgatorio.settings import Settings


@with_settings()
def backup(
    settings: Settings,
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="A new directory, or an earlier backup.")
    ],
) -> None:
    """Make a consistent copy that can be served as it is. A repeat copies only new packs."""
    from purgatorio.cli.display.sentences import describe_backup
    from purgatorio.cli.display.terminal import show
    from purgatorio.git.directory import DataDirectory
    from purgatorio.ops.backup.run import back_up
    from purgatorio.ops.control.client import existing, explained

    source, target = existing(settings), DataDirectory(directory)
    with explained(target):
        done = back_up(source, target)
    show(describe_backup(done, target.root))
    raise typer.Exit(1 if done.damaged else 0)
