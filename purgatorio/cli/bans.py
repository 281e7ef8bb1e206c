import sys
from types import NoneType
from typing import BinaryIO

import click

from purgatorio.cli.options import command, json_switch
from purgatorio.settings import Settings

_TARGET = "An npub, note, nevent, naddr, hex id or NPUB/IDENTIFIER."

ban_target = click.argument("text", metavar="TARGET", help=_TARGET)


@command()
@click.argument("text", metavar="[TARGET]", required=False, help=_TARGET)
@click.option("--reason", default="", help="For the log and `bans`.")
@click.option(
    "--from",
    "saved",
    type=click.File("rb"),
    metavar="FILE",
    help="Load what `bans --json` printed.",
)
def ban(settings: Settings, text: str | None, reason: str, saved: BinaryIO | None) -> None:
    """Hide a key, an event or a repository, and refuse it from now on. Nothing is destroyed."""
    from purgatorio.admin.bans import Banned
    from purgatorio.admin.control.client import ask
    from purgatorio.admin.control.commands import DoBan
    from purgatorio.cli.display.admin import describe_ban
    from purgatorio.cli.display.terminal import show

    if saved and not (text or reason):
        show(_load_bans(settings, saved))
    elif text and not saved:
        show(describe_ban(ask(settings, DoBan(text, reason), Banned)))
    else:
        raise click.UsageError("give a TARGET, or else --from FILE alone")


def _load_bans(settings: Settings, file: BinaryIO) -> list[str]:
    """It makes the directory if need be: a new server must have its bans before it syncs."""
    from purgatorio.actors.system import System
    from purgatorio.admin.bans import read_saved_bans
    from purgatorio.admin.control.client import ask
    from purgatorio.admin.control.commands import DoBanAll
    from purgatorio.git.directory import DataDirectory
    from purgatorio.text import count_of

    bans, left_out = read_saved_bans(file.read(), file.name)
    if not DataDirectory(settings.data).database.exists():
        System(settings, hunting=False).stop()
    ask(settings, DoBanAll(bans), NoneType)
    said = [f"Loaded {count_of(len(bans), 'ban')}."]
    if left_out:
        said.append(f"Left out {left_out} that came from deny lists: copy those to the settings.")
    return said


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
