"""What a source used to give, and now does not. The copy is then the only one, or goes stale."""

import sqlite3
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from purgatorio.mirror.ledger import Ledger, Source, digest
from purgatorio.nostr import kinds
from purgatorio.nostr.erasure import Erasure, erasure_of
from purgatorio.nostr.event import Event, Pubkey
from purgatorio.nostr.nip34.address import RepoAddress, is_identifier
from purgatorio.store.lookups import served_at


@dataclass(frozen=True, slots=True)
class Listing:
    """The repositories that one source has announced in this run."""

    source: str
    repos: Collection[RepoAddress]
    is_complete: bool = True
    """It is all that the source has. A file may hold just the news."""

    @classmethod
    def of_file(cls, source: str, events: list[Event]) -> "Listing":
        named = ((one.pubkey, one.value("d")) for one in events if one.kind == kinds.ANNOUNCEMENT)
        repos = {RepoAddress(key, name) for key, name in named if name and is_identifier(name)}
        has_news = any(one.kind in kinds.GIT | kinds.ERASERS or one.references for one in events)
        return cls(source, repos, is_complete=not has_news)


@dataclass(frozen=True, slots=True, order=True)
class Unseen:
    """The copy has this repository from a source that did not list it this time."""

    source: str
    repo: RepoAddress
    is_alarming: bool
    """The source has just lost it, or has nothing left at all."""


def find_unseen(
    database: sqlite3.Connection,
    ledger: Ledger,
    listings: Iterable[Listing],
    repos: Iterable[RepoAddress],
    events: Iterable[Event],
) -> list[Unseen]:
    """Look among those `repos` that none of this run's `events` deletes, and update the ledger."""
    erasures: defaultdict[Pubkey, list[Erasure]] = defaultdict(list)
    for erasure in filter(None, map(erasure_of, events)):
        erasures[erasure.author].append(erasure)
    here = {
        digest(repo): repo
        for repo in repos
        if not _is_deleted(database, repo, erasures[repo.owner])
    }
    return sorted(unseen for listing in listings for unseen in _compare(ledger, listing, here))


def _compare(ledger: Ledger, listing: Listing, here: dict[str, RepoAddress]) -> Iterator[Unseen]:
    before = ledger.sources.get(digest(listing.source), Source()).repos
    now = ledger.sources[digest(listing.source)] = Source(read_at=time.time())
    for key, repo in here.items():
        if repo in listing.repos:
            now.repos[key] = True
        elif key in before:
            now.repos[key] = False
            is_alarming = listing.is_complete and (before[key] or not listing.repos)
            yield Unseen(listing.source, repo, is_alarming)


def _is_deleted(database: sqlite3.Connection, repo: RepoAddress, erasures: list[Erasure]) -> bool:
    """Under `ignore-deletions`, the copy keeps what its source is right to have dropped."""
    event = served_at(database, repo.coordinate) if erasures else None
    if event is None:
        return False
    return any(one.covers(event.id, event.created_at, event.coordinate) for one in erasures)
