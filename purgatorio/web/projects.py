"""The list of served projects, and searching it."""

import re
import unicodedata
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain
from urllib.parse import unquote

from msgspec import Struct

from purgatorio.actors.system import System
from purgatorio.nostr.bech32 import decode_naddr
from purgatorio.nostr.event import Pubkey
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.announcement import Announcement
from purgatorio.store.overview import ServedRepository, served_repositories
from purgatorio.web.links import Page
from purgatorio.web.render import clip
from purgatorio.web.served import Events

PAGE_SIZE = 30
MAX_WORDS = 8

_URL = re.compile(r"[a-z]+://[^\s'\"?#]+|git@\S+")
# Arabic and Persian keyboards give these letters different code points.
_SAME_LETTERS = str.maketrans("\u064a\u0649\u0643", "\u06cc\u06cc\u06a9")


class Project(Struct, frozen=True):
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


class ProjectList(Struct, frozen=True):
    by_change: list[Project]
    by_name: list[Project]


def list_projects(system: System) -> ProjectList:
    """From the database alone, so that no visitor makes the engine load every family."""
    teams = defaultdict(list)
    with system.reading() as database:
        for copy in served_repositories(database):
            repo = copy.announcement.address
            # The database keeps what was hosted before it was denied.
            if not system.policy.denies(repo):
                teams[repo.identifier, copy.maintainers or repo.owner].append(copy)
        owners = {_owner(copy) for copies in teams.values() for copy in copies}
        names = Events(database).names(owners)
    entries = (_project(copies, names) for copies in teams.values())
    by_name = sorted(entries, key=lambda entry: entry.position)
    return ProjectList(sorted(by_name, key=lambda entry: -entry.changed_at), by_name)


def about(announcement: Announcement) -> tuple[str, str]:
    """The name and the description."""
    name, description = (announcement.event.value(tag) or "" for tag in ("name", "description"))
    return clip(name, 80) or announcement.identifier, clip(description, 400)


def _owner(copy: ServedRepository) -> Pubkey:
    return copy.announcement.address.owner


def _project(copies: list[ServedRepository], names: dict[Pubkey, str]) -> Project:
    # Anybody can have a copy follow a team, so only the team's own copies describe it.
    own = [copy for copy in copies if _owner(copy) in copy.maintainers] or copies
    own.sort(key=lambda copy: (_owner(copy) not in copy.announcement.leads, copy.since))
    repo, described = own[0].announcement.address, [about(copy.announcement) for copy in own]
    name, description = described[0]
    words = [repo.identifier, *chain(*described), *(names[_owner(copy)] for copy in own)]
    addresses = [copy.announcement.address for copy in copies]
    return Project(
        repo,
        name,
        description,
        names[repo.owner],
        frozenset(key for address in addresses for key in (address.owner, address.npub)),
        own[0].hosting,
        changed_at=max(copy.changed_at for copy in own),
        titles=frozenset(map(_folded, (repo.identifier, *(title for title, _ in described)))),
        searched=_folded(" ".join(words)),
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
