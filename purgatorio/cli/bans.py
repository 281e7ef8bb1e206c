import sys

import click

from purgatorio.cli.options import command, json_switch
from purgatorio.settings import Settings

ban_target = click.argument(
    "text", metavar="TARGET", help="An npub, note, nevent, naddr, hex id or NPUB/IDENTIFIER."
)


@command()
@ban_target
@click.option("--reason", default="", help="For the log and `bans`.")
def ban(settings: Settings, text: str, reason: str) -> None:
    """Hide a key, an event or a repository, and refuse it from now on. Nothing is destroyed."""
    from purgatorio.admin.control.client import ask
    from purgatorio.admin.control.commands import DoBan
    from purgatorio.admin.targets import spelled
    from purgatorio.cli.display.terminal import show

    target = spelled(ask(settings, DoBan(text, reason), str))
    show([f"Banned {target}. `purgatorio unban` brings it back; `purgatorio purge` destroys it."])


@command()
@ban_target
def unban(settings: Settings, text: str) -> None:
    """Bring back what a ban has hidden. Exits with 1 if a setting still bans it."""
    from purgatorio.admin.bans import Standing
    from purgatorio.admin.control.client import ask
    from purgatorio.admin.control.commands import DoUnban
    from purgatorio.cli.display.admin import describe_bans
    from purgatorio.cli.display.terminal import show
    from purgatorio.nostr.nip34.bans import BY_SETTINGS

    left = ask(settings, DoUnban(text), Standing)
    show(list(describe_bans(left.bans, left.hidden)) or [f"{left.target} is not banned now."])
    sys.exit(1 if any(one.source == BY_SETTINGS for one in left.bans) else 0)


@command()
@json_switch
def bans(settings: Settings, as_json: bool) -> None:
    """List what is banned, why, when and by whom."""
    from purgatorio.admin.bans import bans_in
    from purgatorio.admin.control.client import existing, explained
    from purgatorio.cli.display.admin import list_bans
    from purgatorio.cli.display.terminal import show, show_json
    from purgatorio.store.database import reading

    data = existing(settings)
    with explained(data), reading(data.database) as database:
        found = [one for _, one in bans_in(database)]
    if as_json:
        show_json({"bans": found})
    else:
        show(list_bans(found))
