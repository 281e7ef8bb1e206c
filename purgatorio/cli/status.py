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

    from purgatorio.cli.display.dashboard import dashboard, keep_showing
    from purgatorio.cli.display.terminal import show_json
    from purgatorio.ops.control.client import ask, existing
    from purgatorio.ops.control.commands import AskStatus
    from purgatorio.ops.explain.status import Status

    if watch:
        with suppress(KeyboardInterrupt):
            keep_showing(existing(settings), as_json)
    elif as_json:
        show_json(ask(settings, AskStatus(), Status))
    else:
        Console().print(dashboard(ask(settings, AskStatus(), Status)))
