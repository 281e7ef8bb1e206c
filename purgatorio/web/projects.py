"""The list of served projects, and searching it."""

import asyncio
import re
import unicodedata
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import unquote

from purgatorio.actors.system import System
from purgatorio.messages.reports import RepositoryInfo, RepoStatus
from purgatorio.messages.requests import GetRepositories
from purgatorio.nostr.bech32 import decode_naddr
from purgatorio.nostr.event import Pubkey
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.web.links import Page
from purgatorio.web.render import clip
from purgatorio.web.served import Events

PAGE_SIZE = 30
MAX_WORDS = 8

_URL = re.compile(r"[a-z]+://[^\s'\"?#]+|git@\S+")
# Arabic and Persian keyboards give these letters different code points.
_SAME_LETTERS = str.maketrans("\u064a\u0649\u0643", "\u06cc\u06cc\u06a9")


@dataclass(frozen=True, slots=True)
class Project:
    """One repository, standing for the copies of all its maintainers."""

    repo: RepoAddress
    name: str
    description: str
    owner_name: str
    owners: frozenset[str]
    """In hex and as npubs, since encoding them for each search would hold up the event loop."""
    hosting: str
    changed_at: int
    titles: frozenset[str]
    """Its names and its identifier, folded like `searched`."""
    searched: str
    position: str
    """Its place in the order by name."""


@dataclass(frozen=True, slots=True)
class ProjectList:
    by_change: list[Project]
    by_name: list[Project]


async def catalogue(system: System) -> ProjectList:
    return await asyncio.to_thread(_listed, system, await system.ask_async(GetRepositories()))


def _listed(system: System, known: tuple[RepositoryInfo, ...]) -> ProjectList:
    served = (info for info in known if info.hosted and info.status is RepoStatus.SERVED)
    # The engine keeps what was hosted before it was denied.
    allowed = [info for info in served if not system.policy.denies(info.address)]
    with system.reading() as database:
        names = Events(database).names({info.address.owner for info in allowed})
    teams = defaultdict(list)
    for info in allowed:
        teams[info.address.identifier, info.maintainers or info.address.owner].append(info)
    entries = (_project(copies, names) for copies in teams.values())
    by_name = sorted(entries, key=lambda entry: entry.position)
    return ProjectList(sorted(by_name, key=lambda entry: -entry.changed_at), by_name)


def about(info: RepositoryInfo) -> tuple[str, str]:
    """The name and the description. Neither comes from an announcement that is held."""
    event, identifier = info.announcement.event, info.address.identifier
    if info.status is not RepoStatus.SERVED:
        return identifier, ""
    name, description = (event.value(tag) or "" for tag in ("name", "description"))
    return clip(name, 80) or identifier, clip(description, 400)


def _project(copies: list[RepositoryInfo], names: dict[Pubkey, str]) -> Project:
    # Anybody can have a copy follow a team, so only the team's own copies describe it.
    own = [info for info in copies if info.address.owner in info.maintainers] or copies
    chosen = min(
        own, key=lambda info: (info.address.owner not in info.announcement.leads, info.since)
    )
    repo, (name, description) = chosen.address, about(chosen)
    words = [text for info in own for text in (*about(info), names[info.address.owner])]
    dated = [one for info in own for one in (info.announcement, info.state) if one]
    return Project(
        repo,
        name,
        description,
        names[repo.owner],
        frozenset(key for info in copies for key in (info.address.owner, info.address.npub)),
        str(chosen.hosting),
        changed_at=max(one.event.created_at for one in dated),
        titles=frozenset(map(_folded, (repo.identifier, *(about(info)[0] for info in own)))),
        searched=_folded(" ".join([repo.identifier, *words])),
        position=f"{_folded(name)[:80]} {repo}",
    )


def search(entries: list[Project], text: str) -> list[Project]:
    """Those that have every word."""
    for word in _words(text):
        entries = [one for one in entries if word in one.searched or _is_owner(word, one)]
    return entries


def best_first(entries: list[Project], text: str) -> list[Project]:
    """Those that have every word: exact names first, then those with a word in their name."""
    words = _words(text)
    exact = {_folded(text), " ".join(words)}
    if "/" in text:  # What comes before the name is its owner.
        exact.update(words[-1:])

    def rank(entry: Project) -> tuple[bool, bool]:
        in_name = any(word in title for word in words for title in entry.titles)
        return exact.isdisjoint(entry.titles), not in_name

    return sorted(search(entries, text), key=rank) if words else entries


def _words(text: str) -> list[str]:
    """A pasted address stands for its npub, if it has one, and the repository's name."""
    with suppress(ValueError):
        address = decode_naddr(re.sub(r"^nostr:/*", "", text))
        text = f"{address.author} {address.identifier}"
    if url := _URL.search(text):
        parts = [unquote(part) for part in url[0].split("/") if part]
        name = next((part for part in parts[2:] if part.endswith(".git")), parts[-1])
        text = " ".join([*(part for part in parts if part.startswith("npub1")), name])
    words = _folded(text).replace("/", " ").split()[:MAX_WORDS]
    return [word.removesuffix(".git") or word for word in words]


def _is_owner(word: str, entry: Project) -> bool:
    """Only from its start, since any short word occurs somewhere in many keys."""
    if word.startswith("npub1"):
        return any(key.startswith(word) for key in entry.owners)
    return word in entry.owners


def _folded(text: str) -> str:
    """Without what people leave out or cannot see as they type: case, accents and joiners."""
    if text.isascii():
        return text.lower()
    parts = unicodedata.normalize("NFKD", text).casefold().translate(_SAME_LETTERS)
    return "".join(c for c in parts if unicodedata.category(c) not in ("Mn", "Cf"))


def page_from(entries: Sequence[Project], position: str, link: Callable[..., str]) -> Page[Project]:
    """A page begins at a name, not at a number, so it is not shifted by what comes or goes."""
    start = bisect_left(entries, position, key=lambda entry: entry.position)
    end = min(start + PAGE_SIZE, len(entries))
    return Page(
        entries[start:end],
        f"{min(start + 1, end)} to {end} of {len(entries)}",
        link(start=entries[max(0, start - PAGE_SIZE)].position) if start else None,
        link(start=entries[end].position) if end < len(entries) else None,
    )
