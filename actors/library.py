"""What programs can do besides sending messages: read a directory, and hand in a pack."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from purgatorio.actors.holding.family import Family
from purgatorio.actors.subscriptions.feed import LOOK_SECONDS, FeedSubscription
from purgatorio.actors.subscriptions.live import Subscription
from purgatorio.actors.subscriptions.source import NoticeSource
from purgatorio.actors.system import System
from purgatorio.cancel import Cancel
from purgatorio.errors import PurgatorioError
from purgatorio.git.directory import DataDirectory
from purgatorio.git.quarantine import Quarantine
from purgatorio.git.repository import Repository
from purgatorio.messages.checks import check_type
from purgatorio.messages.reports import RepoStatus
from purgatorio.messages.requests import AbortPush, BeginPush, FinishPush
from purgatorio.nostr.event import Event, Pubkey
from purgatorio.nostr.nip34.address import Oid, RepoAddress
from purgatorio.store import overview
from purgatorio.store.database import reading
from purgatorio.store.families import load_family
from purgatorio.store.feed import last_seq
from purgatorio.store.reads import one_moment


@dataclass(frozen=True, slots=True)
class HostedRepository:
    address: RepoAddress
    path: Path
    """An ordinary bare repository. Read it with any git tool, but do not write to it."""
    served: bool
    """False while its announcement is held."""
    maintainers: frozenset[Pubkey]
    announcement: Event | None
    state: Event | None

    def refs(self) -> dict[str, Oid]:
        """As they are now."""
        return Repository(self.path).refs()


class Directory(NoticeSource):
    """It takes no lock and writes nothing. Its subscriptions read the change feed."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._data = DataDirectory(Path(path))
        if not self._data.database.is_file():
            raise PurgatorioError(f"{self._data.root} is not a data directory")

    def repositories(self) -> list[HostedRepository]:
        with reading(self._data.database) as database, one_moment(database):
            names = sorted({repo.identifier for repo in overview.repositories(database)})
            return [one for name in names for one in self._siblings(database, name)]

    def repository(self, repo: RepoAddress) -> HostedRepository | None:
        check_type("repo", repo, RepoAddress)
        with reading(self._data.database) as database, one_moment(database):
            siblings = self._siblings(database, repo.identifier)
            return next((one for one in siblings if one.address == repo), None)

    def path_of(self, repo: RepoAddress) -> Path:
        """Where it lies if it exists. This also knows contributors' repositories."""
        check_type("repo", repo, RepoAddress)
        return self._data.repository(repo).path

    def last_seq(self) -> int:
        """That of the change feed's newest entry."""
        with reading(self._data.database) as database:
            return last_seq(database)

    def _siblings(self, database: sqlite3.Connection, name: str) -> Iterator[HostedRepository]:
        family = Family(name, load_family(database, name))
        for repo, layout in family.layouts().items():
            announcement = family.announcements[repo.owner]
            yield HostedRepository(
                repo,
                self.path_of(repo),
                family.status(repo.owner) is RepoStatus.SERVED,
                family.maintainers(repo.owner),
                None if announcement.is_implied else announcement.event,
                layout.state.event if layout.state and layout.state.event.sig else None,
            )

    def _subscribe(
        self, kinds: tuple[type[Any], ...], backlog: int, after: int | None
    ) -> Subscription[Any]:
        return FeedSubscription(self._data.database, kinds, after, LOOK_SECONDS)


def receive_pack(system: System, repo: RepoAddress, pack: bytes | Iterable[bytes]) -> None:
    """Check a pack and add it to a repository. Returns when what it completes is released.

    It is trusted for bytes only: refs still follow signed events. Raises `PurgatorioError`.
    """
    check_type("repo", repo, RepoAddress)
    permit = system.ask(BeginPush(repo, updates=(), refs=()))
    quarantine = None
    try:
        quarantine = Quarantine(system.settings, repo)
        quarantine.receive([pack] if isinstance(pack, bytes) else pack, Cancel())
        system.ask(FinishPush(permit.id, quarantine), timeout=None)
    except BaseException:
        if quarantine:
            quarantine.discard()
        system.ask_later(AbortPush(permit.id))
        raise
