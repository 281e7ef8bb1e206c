"""What a command is about: an event id, an identifier, or a repository in any spelling."""

import re
import sqlite3
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from purgatorio.actors.system import System
from purgatorio.admin.targets import BadTarget, parse_target
from purgatorio.errors import PurgatorioError
from purgatorio.messages.reports import Explanation, RepositoryInfo
from purgatorio.messages.requests import Explain, GetRepositories
from purgatorio.nostr import kinds
from purgatorio.nostr.bech32 import decode_npub
from purgatorio.nostr.event import Pubkey, is_hex32
from purgatorio.nostr.nip34.address import RepoAddress, is_identifier
from purgatorio.nostr.nip34.nostr_url import Nip05, parse_nostr_url
from purgatorio.store.changes import Departure
from purgatorio.store.inspection import find_event, ids_starting_with
from purgatorio.store.records import departures, is_served
from purgatorio.text import printable

_DEPARTURES_READ = 10_000
_NOSTR_URL = re.compile(r"(?i)nostr://|(nostr:)?naddr1[a-z0-9]{60,}$")
_SHORT_ID = re.compile(r"[0-9a-f]{8,63}")


@dataclass(frozen=True, slots=True)
class Target:
    name: str
    """An event id or an identifier."""
    owner: Pubkey | None = None
    wider: str | None = None
    """A key or a coordinate, as bans spell it."""

    @classmethod
    def parse(cls, text: str) -> Self:
        with suppress(BadTarget):  # The shorter forms follow.
            target = parse_target(text)
            if repo := RepoAddress.from_coordinate(target):
                return cls(repo.identifier, repo.owner)
            return cls(target) if is_hex32(target) else cls(text.strip(), wider=target)
        npub, slash, name = text.rpartition("/")
        try:
            if _NOSTR_URL.match(text):
                url = parse_nostr_url(text)
                if isinstance(url.owner, Nip05) or url.identifier is None:
                    raise ValueError("expected a URL with the owner's npub and the identifier")
                return cls(url.identifier, url.owner)
            if not is_identifier(name) or (slash and not npub.startswith("npub1")):
                raise ValueError("expected an event id, an identifier or <npub>/<identifier>")
            return cls(name, decode_npub(npub) if slash else None)
        except ValueError as error:
            raise PurgatorioError(f"'{printable(text)}' is not a target: {error}") from None

    def completed(self, system: System) -> Self:
        """Tables, pages and logs shorten ids, so the start of one stands for the whole."""
        if self.wider:
            with system.reading() as database:
                event = find_event(database, self.wider)
            return type(self)(event.id) if event else self
        if self.name.endswith(".git") and not self.repositories(system):  # As in a clone URL.
            bare = type(self)(self.name.removesuffix(".git"), self.owner)
            return bare if bare.repositories(system) else self
        if self.owner or not _SHORT_ID.fullmatch(self.name) or self.repositories(system):
            return self
        with system.reading() as database:
            found = ids_starting_with(database, self.name, limit=2)
        if len(found) > 1:
            raise PurgatorioError(f"several events start with {self.name}; give more of the id")
        return type(self)(found[0]) if found else self

    @property
    def repo(self) -> RepoAddress | None:
        return RepoAddress(self.owner, self.name) if self.owner else None

    def __str__(self) -> str:
        return printable(str(self.repo or self.name), 400)

    def held(self, system: System, limit: int | None = None) -> tuple[Explanation, ...]:
        explained = system.ask(Explain(self.name, limit, self.repo))
        return tuple(one for one in explained if not one.parked)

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
