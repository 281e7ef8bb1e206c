"""`status`. Scripts run it often, so beside a server it imports little."""

from contextlib import suppress

from purgatorio.admin.control.client import ask, existing
from purgatorio.admin.explain.status import Status
from purgatorio.cli.options import command, json_switch, show_json, switch
from purgatorio.settings import Settings


@command()
@json_switch
@switch("--watch", help="Refresh every second.")
def status(settings: Settings, as_json: bool, watch: bool) -> None:
    """Show what is held, the sync queue, each domain, each peer and each actor."""
    if as_json and not watch:
        show_json(ask(settings, "status", Status))
        return
    from purgatorio.cli.display.dashboard import keep_showing, show_once

    if watch:
        with suppress(KeyboardInterrupt):
            keep_showing(existing(settings), as_json)
    else:
        show_once(ask(settings, "status", Status))
