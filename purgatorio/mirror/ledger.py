"""What one run of `mirror` leaves for the next, in `mirror.json`.

It is a cache. Without it a run checks every repository in full, and cannot say what a source used
to give. Repositories and sources stand in it as digests, so that a purge leaves no name behind.
"""

import hashlib
import logging
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import msgspec

from purgatorio.errors import cause_of
from purgatorio.git.directory import DataDirectory, DirectoryInUse
from purgatorio.git.files import replace_file
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId
from purgatorio.nostr.nip34.address import RepoAddress, is_identifier

log = logging.getLogger("purgatorio.mirror")

_SOURCE_SECONDS = 90 * 86400

Files = dict[str, tuple[int, int]]
"""By path within a repository: the size, and the time of the last change."""


class Checked(msgspec.Struct):
    """A repository as it was when it was last found whole."""

    files: Files
    lost: list[EventId] = []
    """Former states whose objects are gone, as a run has said already."""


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


class _Source(msgspec.Struct):
    repos: dict[str, bool] = {}
    """Those that it has given, each with whether it still did when it was last read."""
    read_at: float = 0.0


class Ledger(msgspec.Struct):
    checked: dict[str, Checked] = {}
    sources: dict[str, _Source] = {}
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

    def compare(self, listing: Listing, here: Iterable[RepoAddress]) -> list[Unseen]:
        """Note what the source gives now. Return which of the repositories `here` it has lost."""
        source = self.sources.setdefault(digest(listing.source), _Source())
        before, source.repos, source.read_at = source.repos, {}, time.time()
        unseen = []
        for repo in here:
            key = digest(repo)
            if repo in listing.repos:
                source.repos[key] = True
            elif key in before:
                source.repos[key] = False
                is_alarming = listing.is_complete and (before[key] or not listing.repos)
                unseen.append(Unseen(listing.source, repo, is_alarming))
        return sorted(unseen)


def digest(name: str | RepoAddress) -> str:
    text = name if isinstance(name, str) else f"{name.coordinate} {name.contributor}"
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:16]
