from contextlib import suppress

from purgatorio.cli.options import command, json_switch, switch
from purgatorio.settings import Settings


@command()
@json_switch
@switch("--watch", help="Refresh every second.")
def status(settings: Settings, as_json: bool, watch: bool) -> None:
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
