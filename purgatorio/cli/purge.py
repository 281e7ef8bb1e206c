import sys

from purgatorio.cli.bans import ban_target
from purgatorio.cli.options import command, switch
from purgatorio.settings import Settings


@command()
@ban_target
@switch("--yes", help="Do it. Without this, only show what would go.")
@switch("--unreachable", help="Keep the repository; drop what force-pushes left.")
def purge(settings: Settings, text: str, yes: bool, unreachable: bool) -> None:
    """Ban a key, an event or a repository, and destroy it. This cannot be undone."""
    from purgatorio.admin.control.client import ask
    from purgatorio.admin.control.commands import DoPurge
    from purgatorio.admin.purge import Purged
    from purgatorio.cli.display.admin import describe_purge
    from purgatorio.cli.display.terminal import show

    show(describe_purge(ask(settings, DoPurge(text, unreachable, yes), Purged), unreachable, yes))
    sys.exit(0 if yes else 2)
