"""`status --watch`."""

import time
from contextlib import nullcontext

from rich.console import Console
from rich.live import Live
from rich.text import Text

from purgatorio.git.directory import DataDirectory
from purgatorio.ops.client import NoServer, ask_server
from purgatorio.ops.commands import AskStatus
from purgatorio.ops.dashboard import dashboard
from purgatorio.ops.status import Status
from purgatorio.ops.terminal import show_json

_REFRESH_SECONDS = 1.0


def keep_showing(data: DataDirectory, as_json: bool) -> None:
    console = Console()
    is_live = console.is_terminal and not as_json
    live = Live(console=console, auto_refresh=False)
    with live if is_live else nullcontext():
        while True:
            # A stopped directory is left alone: its lock would keep a server from starting.
            try:
                found = ask_server(data, AskStatus(), Status)
            except NoServer:
                found = None
            view = dashboard(found) if found else Text("Stopped; waiting for a server.")
            if as_json:
                show_json(found or {"running": False})
            elif is_live:
                live.update(view, refresh=True)
            else:
                console.print(view, "")
            time.sleep(_REFRESH_SECONDS)
