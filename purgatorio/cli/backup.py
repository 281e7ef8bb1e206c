import sys
from pathlib import Path

import click

from purgatorio.cli.options import command
from purgatorio.settings import Settings


@command()
@click.argument(
    "directory", type=Path, metavar="DIR", help="A new directory, or an earlier backup."
)
def backup(settings: Settings, directory: Path, config: Path | None) -> None:
    """Make a consistent copy that can be served as it is. A repeat copies only new packs."""
    from purgatorio.admin.backup.run import back_up
    from purgatorio.admin.control.client import existing, explained
    from purgatorio.cli.display.sentences import describe_backup
    from purgatorio.cli.display.terminal import show
    from purgatorio.git.directory import DataDirectory

    source, target = existing(settings), DataDirectory(directory)
    with explained(target):
        done = back_up(source, target, config)
    show(describe_backup(done, target.root))
    sys.exit(1 if done.damaged else 0)
