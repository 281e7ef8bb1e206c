"""The list of served repositories, and searching it."""

import asyncio
import unicodedata
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from purgatorio.actors.system import System
from purgatorio.git.directory import DataDirectory
from purgatorio.messages.reports import RepositoryInfo, RepoStatus
from purgatorio.messages.requests import GetRepositories
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.store.database import reading
from purgatorio.web.events import Events
from purgatorio.web.paging import Page
from purgatorio.web.render import clip

PAGE_SIZE = 30
MAX_WORDS = 8


@dataclass(frozen=True, slots=True)
class Entry:
    repo: RepoAddress
    name: str
    description: str
    owner_name: str
    npub: str
    """Kept, since encoding it for each search would hold up the event loop."""
    hosting: str
    changed_at: int
    searched: str
    position: str
    """Its place in the order by name."""


@dataclass(frozen=True, slots=True)
class Catalogue:
    by_change: list[Entry]
    by_name: list[Entry]


async def catalogue(system: System) -> Catalogue:
    return await asyncio.to_thread(_listed, system, await system.ask_async(GetRepositories()))


def _listed(system: System, known: tuple[RepositoryInfo, ...]) -> Catalogue:
    served = (info for info in known if info.hosted and info.status is RepoStatus.SERVED)
    # The engine keeps what was hosted before it was denied.
    allowed = [info for info in served if not system.policy.denies(info.address)]
    with reading(DataDirectory(system.settings.data).database) as database:
        names = Events(database).names({info.address.owner for info in allowed})
    entries = (_entry(info, names[info.address.owner]) for info in allowed)
    by_name = sorted(entries, key=lambda entry: entry.position)
    return Catalogue(sorted(by_name, key=lambda entry: -entry.changed_at), by_name)


def about(info: RepositoryInfo) -> tuple[str, str]:
    """The name and the description. Neither comes from an announcement that is held."""
    event, identifier = info.announcement.event, info.address.identifier
    if info.status is not RepoStatus.SERVED:
        return identifier, ""
    name, description = (event.value(tag) or "" for tag in ("name", "description"))
    return clip(name, 80) or identifier, clip(description, 400)


def _entry(info: RepositoryInfo, owner_name: str) -> Entry:
    repo, (name, description) = info.address, about(info)
    dated = (info.announcement, info.state or info.announcement)
    return Entry(
        repo,
        name,
        description,
        owner_name,
        repo.npub,
        str(info.hosting),
        changed_at=max(one.event.created_at for one in dated),
        searched=_folded(f"{name} {repo.identifier} {description} {owner_name}"),
        position=f"{_folded(name)[:80]} {repo}",
    )


def search(entries: list[Entry], text: str) -> list[Entry]:
    """Those that have every word."""
    for word in _folded(text).split()[:MAX_WORDS]:
        entries = [one for one in entries if word in one.searched or _is_owner(word, one)]
    return entries


def _is_owner(word: str, entry: Entry) -> bool:
    """Only from its start, since any short word occurs somewhere in many keys."""
    return word == entry.repo.owner or (word.startswith("npub1") and entry.npub.startswith(word))


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def page_from(entries: Sequence[Entry], position: str, link: Callable[..., str]) -> Page[Entry]:
    """A page begins at a name, not at a number, so it is not shifted by what comes or goes."""
    start = bisect_left(entries, position, key=lambda entry: entry.position)
    end = min(start + PAGE_SIZE, len(entries))
    return Page(
        entries[start:end],
        f"{min(start + 1, end)} to {end} of {len(entries)}",
        link(start=entries[max(0, start - PAGE_SIZE)].position) if start else None,
        link(start=entries[end].position) if end < len(entries) else None,
    )
