import sys

from purgatorio.cli.options import command
from purgatorio.settings import Settings


@command()
def reload(settings: Settings) -> None:
    """Have the server read its settings file again. Exits with 1 if a change needs a restart."""
    from purgatorio.admin.control.client import ask_server, existing
    from purgatorio.admin.control.commands import DoReload
    from purgatorio.admin.reload import Reloaded

    reloaded = ask_server(existing(settings), DoReload(), Reloaded)
    print(reloaded)
    sys.exit(1 if reloaded.need_restart else 0)
