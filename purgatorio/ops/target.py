"""What a command is about: an event id, an identifier or `<npub>/<identifier>`."""

import sqlite3
from dataclasses import dataclass
from typing import Self

from actors.system import System
from grasp.errors import PurgatorioError
from grasp.nip34.address import RepoAddress, is_identifier
from grasp.nostr import kinds
from grasp.nostr.bech32 import decode_npub
from grasp.nostr.event import Pubkey
from grasp.store.changes import Departure
from grasp.store.records import departures, is_served
from grasp.text import printable
from messages.reports import Explanation, RepositoryInfo
from messages.requests import Explain, GetRepositories

_DEPARTURES_READ = 10_000


@dataclass(frozen=True, slots=True)
class Target:
    name: str
    """An event id or an identifier."""
    owner: Pubkey | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        npub, slash, name = text.rpartition("/")
        try:
            if not is_identifier(name):
                raise ValueError("expected an event id, an identifier or <npub>/<identifier>")
            return cls(name, decode_npub(npub) if slash else None)
        except ValueError as error:
            raise PurgatorioError(f"'{printable(text)}' is not a target: {error}") from None

    @property
    def repo(self) -> RepoAddress | None:
        return RepoAddress(self.owner, self.name) if self.owner else None

    def __str__(self) -> str:
        return printable(str(self.repo or self.name), 400)

    def held(self, system: System, limit: int | None = None) -> tuple[Explanation, ...]:
        return system.ask(Explain(self.name, limit, self.repo))

    def repositories(self, system: System) -> list[RepositoryInfo]:
        known = system.ask(GetRepositories(self.name))
        return [info for info in known if self.owner in (None, info.address.owner)]

    def departed(self, system: System, database: sqlite3.Connection) -> list[Departure]:
        """What expired or was refused, and has not been served since; the latest first."""
        maintainers = {key for info in self.repositories(system) for key in info.maintainers}
        return [
            gone
            for gone in departures(database, self.name, _DEPARTURES_READ)
            if self._concerns(gone, maintainers) and not is_served(database, gone.id)
        ]

    def _concerns(self, gone: Departure, maintainers: set[Pubkey]) -> bool:
        if self.repo is None:
            return True
        if gone.kind == kinds.ANNOUNCEMENT:
            return gone.author == self.owner
        if gone.event is None:
            return True  # A refusal does not record whose repository was meant.
        if gone.kind == kinds.STATE:
            return gone.author == self.owner or gone.author in maintainers
        return self.repo.coordinate in gone.event.values("a")
