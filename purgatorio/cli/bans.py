from typing import Annotated

import typer

from purgatorio.cli.options import AsJson, with_settings
from purgatorio.settings import Settings

BanTarget = Annotated[
    str,
    typer.Argument(
        metavar="TARGET", help="An npub, note, nevent, naddr, hex id or NPUB/IDENTIFIER."
    ),
]


@with_settings()
def ban(
    settings: Settings,
    text: BanTarget,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="For the log and `bans`.")] = "",
) -> None:
    """Hide a key, an event or a repository, and refuse it from now on. Nothing is destroyed."""
    from purgatorio.admin.targets import spelled
    from purgatorio.cli.display.terminal import show
    from purgatorio.ops.control.client import ask
    from purgatorio.ops.control.commands import DoBan

    target = spelled(ask(settings, DoBan(text, reason), str))
    show([f"Banned {target}. `purgatorio unban` brings it back; `purgatorio purge` destroys it."])


@with_settings()
def unban(settings: Settings, text: BanTarget) -> None:
    """Bring back what a ban has hidden. Exits with 1 if a setting still bans it."""
    from purgatorio.admin.bans import Standing
    from purgatorio.cli.display.admin import describe_bans
    from purgatorio.cli.display.terminal import show
    from purgatorio.nip34.bans import BY_SETTINGS
    from purgatorio.ops.control.client import ask
    from purgatorio.ops.control.commands import DoUnban

    left = ask(settings, DoUnban(text), Standing)
    show(list(describe_bans(left.bans, left.hidden)) or [f"{left.target} is not banned now."])
    raise typer.Exit(1 if any(one.source == BY_SETTINGS for one in left.bans) else 0)


@with_settings()
def bans(settings: Settings, as_json: AsJson = False) -> None:
    """List what is banned, why, when and by whom."""
    from purgatorio.admin.bans import bans_in
    from purgatorio.cli.display.admin import list_bans
    from purgatorio.cli.display.terminal import show, show_json
    from purgatorio.ops.control.client import existing, explained
    from purgatorio.store.database import reading

    data = existing(settings)
    with explained(data), reading(data.database) as database:
        found = [one for _, one in bans_in(database)]
    if as_json:
        show_json({"bans": found})
    else:
        show(list_bans(found))
