from typing import Annotated

import typer

from purgatorio.cli.bans import BanTarget
from purgatorio.cli.options import with_settings
from purgatorio.settings import Settings


@with_settings()
def purge(
    settings: Settings,
    text: BanTarget,
    yes: Annotated[
        bool,
        typer.Option("--yes", metavar="", help="Do it. Without this, only show what would go."),
    ] = False,
    unreachable: Annotated[
        bool,
        typer.Option(
            "--unreachable", metavar="", help="Keep the repository; drop what force-pushes left."
        ),
    ] = False,
) -> None:
    """Ban a key, an event or a repository, and destroy it. This cannot be undone."""
    from purgatorio.admin.purge import Purged
    from purgatorio.cli.display.admin import describe_purge
    from purgatorio.cli.display.terminal import show
    from purgatorio.ops.control.client import ask
    from purgatorio.ops.control.commands import DoPurge

    show(describe_purge(ask(settings, DoPurge(text, unreachable, yes), Purged), unreachable, yes))
    raise typer.Exit(0 if yes else 2)
