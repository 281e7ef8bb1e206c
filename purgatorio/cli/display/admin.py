"""What the operator's controls print."""

from collections.abc import Iterator
from datetime import UTC, datetime

from purgatorio.admin.bans import PRIVATE, Banned
from purgatorio.admin.inventory import Listed
from purgatorio.admin.purge import Purged
from purgatorio.nostr.nip34.bans import BY_SETTINGS, Ban
from purgatorio.text import count_of, size


def list_repositories(repos: list[Listed]) -> Iterator[str]:
    row = "{:>10}  {:>7}  {:9}  {:16}  {}".format
    yield (
        row("Size", "Events", "Status", "Last push (UTC)", "Repository")
        if repos
        else "There are no repositories."
    )
    for one in repos:
        pushed = _time(one.last_push) if one.last_push else "never"
        yield row(size(one.bytes), one.events, one.status, pushed, f"{one.owner}/{one.identifier}")


def list_bans(bans: list[Ban]) -> Iterator[str]:
    for ban in bans:
        yield f"{_time(ban.at)}  {ban.target}  by {ban.source}" + (ban.reason and f": {ban.reason}")
    if not bans:
        yield "Nothing is banned."


def describe_ban(banned: Banned) -> Iterator[str]:
    yield (
        f"Banned {banned.target}."
        " `purgatorio unban` brings it back; `purgatorio purge` destroys it."
    )
    yield from _listed("These refs have moved:", banned.moved)


def describe_bans(bans: list[Ban], hidden: bool) -> Iterator[str]:
    for ban in bans:
        if ban.source != BY_SETTINGS:
            reason = ban.reason and f": {ban.reason}"
            yield f"{ban.target} is banned, by {ban.source} at {_time(ban.at)} UTC{reason}"
        elif ban.reason == PRIVATE:
            yield f"{ban.target} is hidden: it announces a private repository on a public server."
        else:
            yield f"{ban.target} is banned by the setting {ban.reason}; take it out, and reload."
    if hidden and not bans:
        yield "That event is hidden with its repository, which is banned or withdrawn."


def describe_purge(purged: Purged, unreachable: bool, is_done: bool) -> Iterator[str]:
    what = count_of(purged.events, "former state" if unreachable else "event")
    yield f"{'Destroyed' if is_done else 'This would destroy'} {what} of {purged.target}, and:"
    yield from (f"  the repository {repo}" for repo in purged.deleted)
    yield from (f"  all that nothing else needs in {repo}" for repo in purged.repacked)
    yield "  every trace of them in the database's files"
    yield from _listed(f"These refs {'have moved' if is_done else 'would move'}:", purged.moved)
    yield from _listed(
        "These refs still reach some of its commits, so those stay:", purged.still_reached
    )
    yield from _listed("These patches carry what was dropped; purge each too:", purged.patches)
    yield "Backups, peers and clones are out of this server's reach."
    if not is_done:
        yield "Nothing was changed. Add --yes to do it; it cannot be undone."


def _listed(title: str, lines: list[str]) -> list[str]:
    return [title, *(f"  {line}" for line in lines)] if lines else []


def _time(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M}"
