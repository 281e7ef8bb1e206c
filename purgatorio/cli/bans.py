"""The commands that take things down, and what they tell a person."""

import re
import sys
from collections.abc import Iterator
from types import NoneType
from typing import BinaryIO

import click

from purgatorio.actors.system import System
from purgatorio.admin.bans import PRIVATE, Banned, BanStanding, bans_in, read_saved_bans
from purgatorio.admin.control import ask, opened
from purgatorio.admin.purge import Purged
from purgatorio.cli.options import command, json_switch, switch
from purgatorio.cli.terminal import minute, show, show_json
from purgatorio.errors import PurgatorioError
from purgatorio.git.directory import DataDirectory
from purgatorio.nostr.nip34.bans import BY_SETTINGS, Ban
from purgatorio.settings import Settings
from purgatorio.store.database import reading
from purgatorio.text import count_of

_TARGET = "An npub, note, nevent, naddr, hex id or NPUB/IDENTIFIER."

_COMMIT = re.compile(r"(^|/commit/)[0-9a-f]{40}$")

_ban_target = click.argument("text", metavar="TARGET", help=_TARGET)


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
    if saved and not (text or reason):
        show(_load_bans(settings, saved))
    elif text and not saved:
        show(_describe_ban(ask(settings, "ban", Banned, text=text, reason=reason)))
    else:
        raise click.UsageError("give a TARGET, or else --from FILE alone")


def _load_bans(settings: Settings, file: BinaryIO) -> list[str]:
    """It makes the directory if need be: a new server must have its bans before it syncs."""
    bans, left_out = read_saved_bans(file.read(), file.name)
    said = []
    if not DataDirectory(settings.data).database.exists():
        System(settings, hunting=False).stop()
        said.append(f"Made a new data directory, {settings.data}.")
    ask(settings, "ban_all", NoneType, saved=bans)
    said.append(f"Loaded {count_of(len(bans), 'ban')}.")
    if left_out:
        said.append(f"Left out {left_out} that came from deny lists: copy those to the settings.")
    return said


@command()
@_ban_target
def unban(settings: Settings, text: str) -> None:
    """Bring back what a ban has hidden. Exits with 1 if a setting still bans it."""
    left = ask(settings, "unban", BanStanding, text=text)
    free = "is not banned now." if left.was_banned else "was not banned. Check the spelling."
    show(list(describe_bans(left.bans, left.hidden)) or [f"{left.target} {free}"])
    sys.exit(1 if any(one.source == BY_SETTINGS for one in left.bans) else 0)


@command()
@json_switch
def bans(settings: Settings, as_json: bool) -> None:
    """List what is banned, why, when and by whom."""
    with opened(settings.data) as data, reading(data.database) as database:
        found = [one for _, one in bans_in(database)]
    if as_json:
        show_json({"bans": found})
    else:
        show(_list_bans(found))


@command()
@_ban_target
@switch("--yes", help="Do it. Without this, only show what would go.")
@switch("--unreachable", help="Keep the repository; drop what force-pushes left.")
def purge(settings: Settings, text: str, yes: bool, unreachable: bool) -> None:
    """Ban a key, an event or a repository, and destroy it. This cannot be undone."""
    if _COMMIT.search(text):
        raise PurgatorioError(
            "a commit cannot be purged by its id: have it force-pushed away,"
            " and then run `purgatorio purge NPUB/IDENTIFIER --unreachable`"
        )
    purged = ask(settings, "purge", Purged, text=text, unreachable=unreachable, really=yes)
    show(_describe_purge(purged, unreachable, yes))
    sys.exit(0 if yes else 2)


def _list_bans(bans: list[Ban]) -> Iterator[str]:
    for ban in bans:
        yield f"{minute(ban.at)}  {ban.target}  by {ban.source}{_reason(ban)}"
    if not bans:
        yield "Nothing is banned."


def _reason(ban: Ban) -> str:
    return f": {ban.reason}" if ban.reason else ""


def _describe_ban(banned: Banned) -> Iterator[str]:
    yield (
        f"Banned {banned.target}."
        " `purgatorio unban` brings it back; `purgatorio purge` destroys it."
    )
    if not banned.is_known:
        yield "Nothing that is stored here matches it. Check the spelling."
    yield from _listed("These refs have moved:", banned.moved)


def describe_bans(bans: list[Ban], hidden: bool) -> Iterator[str]:
    for ban in bans:
        if ban.source != BY_SETTINGS:
            yield f"{ban.target} is banned, by {ban.source} at {minute(ban.at)} UTC{_reason(ban)}"
        elif ban.reason == PRIVATE:
            yield f"{ban.target} is hidden: it announces a private repository on a public server."
        else:
            yield f"{ban.target} is banned by the setting {ban.reason}; take it out, and reload."
    if hidden and not bans:
        yield "That event is hidden with its repository, which is banned or withdrawn."


def _describe_purge(purged: Purged, unreachable: bool, is_done: bool) -> Iterator[str]:
    if not (purged.events or purged.deleted or purged.repacked):
        yield f"Nothing that is stored here matches {purged.target}. Check the spelling."
        if is_done:
            yield "It is banned all the same, and no trace of it is left in the database's files."
        return
    what = count_of(purged.events, "former state" if unreachable else "event")
    yield f"{'Destroyed' if is_done else 'This would destroy'} {what} of {purged.target}, and:"
    yield from (f"  the repository {repo}" for repo in purged.deleted)
    yield from (f"  all that nothing else needs in {repo}" for repo in purged.repacked)
    yield "  every trace of them in the database's files"
    yield from _listed(f"These refs {'have moved' if is_done else 'would move'}:", purged.moved)
    yield from _listed(
        "Commits that these refs reach have stayed. Check that they should:", purged.still_reached
    )
    yield from _listed(
        "These patches carry or build on what was dropped. Purge each that shows it:",
        purged.patches,
    )
    yield "Backups, peers and clones are out of this server's reach."
    if not is_done:
        yield "Nothing was changed. Add --yes to do it; it cannot be undone."


def _listed(title: str, lines: list[str]) -> list[str]:
    return [title, *(f"  {line}" for line in lines)] if lines else []
