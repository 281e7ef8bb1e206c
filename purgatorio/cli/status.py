from contextlib import suppress
from typing import Annotated

import typer

from purgatorio.cli.options import AsJson, with_settings
from purgatorio.settings import Settings


@with_settings()
def status(
    settings: Settings,
    as_json: AsJson = False,
    watch: Annotated[
        bool, typer.Option("--watch", metavar="", help="Refresh every second.")
    ] = False,
) -> None:
    """Show what is held, the sync queue, each domain and each peer."""
    from rich.console import Console

    from purgatorio.ops.client import ask, existing
    from purgatorio.ops.commands import AskStatus
    from purgatorio.ops.dashboard import dashboard
    from purgatorio.ops.status import Status
    from purgatorio.ops.terminal import show_json
    from purgatorio.ops.watch import keep_showing

    if watch:
        with suppress(KeyboardInterrupt):
            keep_showing(existing(settings), as_json)
    elif as_json:
        show_json(ask(settings, AskStatus(), Status))
    else:
        Console().print(dashboard(ask(settings, AskStatus(), Status)))
