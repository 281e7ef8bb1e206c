from contextlib import suppress

from purgatorio.cli.options import command, json_switch, switch
from purgatorio.settings import Settings


@command()
@json_switch
@switch("--watch", help="Refresh every second.")
def status(settings: Settings, as_json: bool, watch: bool) -> None:
    """Show what is held, the sync queue, each domain, each peer and each actor."""
    from rich.console import Console

    from purgatorio.admin.control.client import ask, existing
    from purgatorio.admin.control.commands import AskStatus
    from purgatorio.admin.explain.status import Status
    from purgatorio.cli.display.dashboard import dashboard, keep_showing
    from purgatorio.cli.display.terminal import show_json

    if watch:
        with suppress(KeyboardInterrupt):
            keep_showing(existing(settings), as_json)
    elif as_json:
        show_json(ask(settings, AskStatus(), Status))
    else:
        Console().print(dashboard(ask(settings, AskStatus(), Status)))
