"""What one run of `mirror` leaves for the next, in `mirror.json`.

It is a cache. Without it a run checks every repository in full, and cannot say what a source used
to give. Repositories and sources stand in it as digests, so that a purge leaves no name behind.
"""

import hashlib
import logging
import sqlite3
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

import msgspec
from msgspec import Struct

from purgatorio.errors import cause_of
from purgatorio.git.directory import DataDirectory, DirectoryInUse
from purgatorio.git.files import replace_file
from purgatorio.nostr import kinds
from purgatorio.nostr.erasure import Erasure, erasure_of
from purgatorio.nostr.event import Event, EventId, Pubkey
from purgatorio.nostr.nip34.address import RepoAddress, is_identifier
from purgatorio.store.lookups import served_at

log = logging.getLogger("purgatorio.mirror")

_SOURCE_SECONDS = 90 * 86400

Files = dict[str, tuple[int, int]]
"""By path within a repository: the size, and the time of the last change."""


class Checked(Struct):
    """A repository as it was when it was last found whole."""

    files: Files
    lost: list[EventId] = []
    """Former states whose objects are gone, as a run has said already."""


class SourceRecord(Struct):
    repos: dict[str, bool] = {}
    """Those that it has given, each with whether it still did when it was last read."""
    read_at: float = 0.0


class Ledger(Struct):
    checked: dict[str, Checked] = {}
    sources: dict[str, SourceRecord] = {}
    swept_at: float | None = None

    @classmethod
    def load(cls, data: DataDirectory) -> "Ledger":
        try:
            return msgspec.json.decode((data.root / "mirror.json").read_bytes(), type=cls)
        except FileNotFoundError:
            return cls()
        except (OSError, ValueError) as error:
            log.warning("cannot read mirror.json: %s; starting a new one", error)
            return cls()

    def save(self, data: DataDirectory) -> None:
        """Call it when the engine has stopped."""
        # Dumps that come under a new name every night would pile up.
        latest = max((source.read_at for source in self.sources.values()), default=0.0)
        oldest = latest - _SOURCE_SECONDS
        self.sources = {key: one for key, one in self.sources.items() if one.read_at >= oldest}
        try:
            with data.locked():
                replace_file(data.root / "mirror.json", msgspec.json.encode(self))
        except (OSError, DirectoryInUse) as error:
            log.warning("cannot write mirror.json: %s", cause_of(error))


def digest(name: str | RepoAddress) -> str:
    text = name if isinstance(name, str) else f"{name.coordinate} {name.contributor}"
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:16]


class Listing(Struct, frozen=True):
    """The repositories that one source has announced in this run."""

    source: str
    repos: Collection[RepoAddress]
    is_complete: bool = True
    """It is all that the source has. A file may hold just the news."""
    moved: Mapping[RepoAddress, str] = {}
    """Those of which it has only an announcement, each with a relay that is named there."""

    @classmethod
    def of_file(cls, source: str, events: list[Event]) -> "Listing":
        named = ((one.pubkey, one.value("d")) for one in events if one.kind == kinds.ANNOUNCEMENT)
        repos = {RepoAddress(key, name) for key, name in named if name and is_identifier(name)}
        has_news = any(one.kind in kinds.GIT | kinds.ERASERS or one.references for one in events)
        return cls(source, repos, is_complete=not has_news)


class Unseen(Struct, frozen=True, order=True):
    """A source gave this repository before, and not now. So the copy is the only one, or stale."""

    source: str
    repo: RepoAddress
    is_alarming: bool
    """The source has just lost it, or has nothing left at all."""


def find_unseen(
    ledger: Ledger, listings: Iterable[Listing], repos: Iterable[RepoAddress]
) -> list[Unseen]:
    """Look among those `repos`, and update the ledger."""
    here = {digest(repo): repo for repo in repos}
    return sorted(unseen for listing in listings for unseen in _compare(ledger, listing, here))


def _compare(ledger: Ledger, listing: Listing, here: dict[str, RepoAddress]) -> Iterator[Unseen]:
    before = ledger.sources.get(digest(listing.source), SourceRecord()).repos
    now = ledger.sources[digest(listing.source)] = SourceRecord(read_at=time.time())
    for key, repo in here.items():
        if repo in listing.repos:
            now.repos[key] = True
        elif key in before:
            now.repos[key] = False
            is_alarming = listing.is_complete and (before[key] or not listing.repos)
            yield Unseen(listing.source, repo, is_alarming)


def deleted_by(
    database: sqlite3.Connection, events: Iterable[Event], repos: Iterable[RepoAddress]
) -> set[RepoAddress]:
    """Under `ignore-deletions`, the copy keeps what its source is right to have dropped."""
    erasures: defaultdict[Pubkey, list[Erasure]] = defaultdict(list)
    for erasure in filter(None, map(erasure_of, events)):
        erasures[erasure.author].append(erasure)

    def is_deleted(repo: RepoAddress) -> bool:
        event = served_at(database, repo.coordinate)
        return event is not None and any(
            one.covers(event.id, event.created_at, event.coordinate) for one in erasures[repo.owner]
        )

    return {repo for repo in repos if repo.owner in erasures and is_deleted(repo)}
