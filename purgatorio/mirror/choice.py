"""Which of a mirror's events the allow and deny lists leave out."""

import sqlite3
from collections.abc import Iterable
from contextlib import suppress

from purgatorio.errors import Refused
from purgatorio.nostr import kinds
from purgatorio.nostr.bech32 import decode_npub
from purgatorio.nostr.event import Event, EventId, Pubkey
from purgatorio.nostr.nip34.address import RepoAddress, RepoList
from purgatorio.nostr.nip34.announcement import Announcement
from purgatorio.nostr.nip34.authority import Siblings, maintainers_by_owner
from purgatorio.settings import Settings
from purgatorio.store.lookups import events_with_sources


class Choice:
    """An allowed repository brings its co-maintainers', without which their states do not count."""

    def __init__(self, settings: Settings) -> None:
        self.left_out: dict[EventId, Event] = {}
        self._allowed = RepoList(settings.allow_repos)
        self._denied = RepoList([*settings.deny_repos, *settings.deny_authors])
        self._denied_authors = frozenset(map(decode_npub, settings.deny_authors))
        self._siblings: dict[str, dict[Pubkey, Announcement]] = {}
        self._members: dict[str, set[Pubkey]] = {}
        """By identifier, the keys that take part in a chosen repository."""

    @property
    def takes_all(self) -> bool:
        return not (self._allowed or self._denied)

    def lists(self, repo: RepoAddress) -> bool:
        """Whether it is chosen for its own sake."""
        return repo not in self._denied and (not self._allowed or repo in self._allowed)

    def wants(self, database: sqlite3.Connection, repo: RepoAddress) -> bool:
        if self.takes_all or self.lists(repo):
            return True
        return repo not in self._denied and repo.owner in self._team(database, repo.identifier)

    def wants_any(self, database: sqlite3.Connection, identifier: str) -> bool:
        return bool(self._team(database, identifier))

    def sift(self, database: sqlite3.Connection, events: list[Event]) -> list[Event]:
        """Return those to submit. A new announcement may bring back some that were left out."""
        if self.takes_all:
            return events
        if announcements := [event for event in events if event.kind == kinds.ANNOUNCEMENT]:
            events, self.left_out = [*events, *self.left_out.values()], {}
            for event in announcements:
                self._load(database, event.value("d") or "")
                self._learn(event)
        self.left_out |= {one.id: one for one in events if not self._is_wanted(database, one)}
        return [event for event in events if event.id not in self.left_out]

    def _is_wanted(self, database: sqlite3.Connection, event: Event) -> bool:
        if event.kind in kinds.ERASERS:
            return True
        if event.pubkey in self._denied_authors:
            return False
        if event.kind == kinds.STATE:
            return event.pubkey in self._team(database, event.value("d") or "")
        names = event.names if event.kind == kinds.ANNOUNCEMENT else event.references
        repos = list(filter(None, map(RepoAddress.from_coordinate, names)))
        return not repos or any(self.wants(database, repo) for repo in repos)

    def _team(self, database: sqlite3.Connection, identifier: str) -> set[Pubkey]:
        if identifier not in self._members:
            siblings = self._load(database, identifier)
            owners = (owner for owner, one in siblings.items() if self.lists(one.address))
            self._members[identifier] = set().union(*teams_of(owners, siblings).values())
        return self._members[identifier]

    def _load(self, database: sqlite3.Connection, identifier: str) -> Siblings:
        if identifier not in self._siblings:
            self._siblings[identifier] = {}
            for event in events_with_sources(database, identifier):
                if event.kind == kinds.ANNOUNCEMENT:
                    self._learn(event)
        return self._siblings[identifier]

    def _learn(self, event: Event) -> None:
        with suppress(Refused):  # The engine will say what is wrong with it.
            announcement = Announcement.parse(event)
            repo = announcement.address
            known = self._siblings[repo.identifier].get(repo.owner)
            if repo not in self._denied and (known is None or event.outranks(known.event)):
                self._siblings[repo.identifier][repo.owner] = announcement
                self._members.pop(repo.identifier, None)


def teams_of(owners: Iterable[Pubkey], siblings: Siblings) -> dict[Pubkey, set[Pubkey]]:
    """Each owner with the maintainers, and the leads without which the engine cannot tell those."""
    maintainers = maintainers_by_owner(siblings)
    return {owner: {*_leads_from(owner, siblings), *maintainers[owner]} for owner in owners}


def _leads_from(owner: Pubkey, siblings: Siblings) -> list[Pubkey]:
    chain = [owner]
    for author in chain:
        if author in siblings and len(siblings[author].leads) == 1:
            chain += siblings[author].leads.difference(chain)
    return chain
