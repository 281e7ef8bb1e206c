"""A mirror's roots: which announcements and states on relays belong to what it was asked for.

The engine hosts every announcement that a mirror gives it, so strangers' are held back here.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from purgatorio.errors import Refused
from purgatorio.messages.reports import RepositoryInfo
from purgatorio.mirror.choice import teams_of
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId, Pubkey
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.announcement import Announcement
from purgatorio.peers.agenda import CUT_OFF, Agenda
from purgatorio.peers.topics import ALL_ANNOUNCEMENTS, Layer, Topic
from purgatorio.urls import Url


@dataclass(slots=True)
class _Family:
    """What is known under one identifier."""

    owners: dict[Pubkey, bool] = field(default_factory=dict)
    """Whose repositories are wanted, and whether to visit the relays that they name."""
    siblings: dict[Pubkey, Announcement] = field(default_factory=dict)
    states: dict[EventId, Event] = field(default_factory=dict)
    """Those whose authors are not known to be maintainers, yet."""
    members: set[Pubkey] = field(default_factory=set)
    has_state: bool = False
    signers_on: defaultdict[Url, set[Pubkey]] = field(default_factory=lambda: defaultdict(set))
    """By relay, whose states it has given."""
    relays: set[Url] = field(default_factory=set)
    topics: set[Topic] = field(default_factory=set)
    followed: set[str] = field(default_factory=set)
    """The coordinates whose discussions its relays are asked about."""


class Selection:
    """Offer it genuine events; then empty `chosen`, and act on the `agenda`."""

    def __init__(self, is_private: bool, is_listed: Callable[[RepoAddress], bool]) -> None:
        self.agenda = Agenda()
        self.announced: defaultdict[Url, set[RepoAddress]] = defaultdict(set)
        """What each relay has given an announcement of, chosen or not."""
        self.chosen: list[EventId] = []
        self._is_private, self._is_listed = is_private, is_listed
        self._taken: set[EventId] = set()
        self._whole_relays: set[Url] = set()
        self._authors: defaultdict[Pubkey, set[Url]] = defaultdict(set)
        self._families: defaultdict[str, _Family] = defaultdict(_Family)
        self._relays: set[Url] = set()
        """Those of all families."""
        self._undecided: set[str] = set()
        """The identifiers that have states for `settle`."""

    def want_relay(self, url: Url) -> None:
        self._whole_relays.add(url)
        self.agenda.ask(url, [url], [ALL_ANNOUNCEMENTS])

    def want(self, owner: Pubkey, identifier: str | None, relays: Iterable[Url]) -> None:
        if identifier is None:
            self._authors[owner].update(relays)
            self.agenda.ask(("owner", owner), self._authors[owner], [(Layer.AUTHORS, owner)])
        else:
            family = self._families[identifier]
            family.owners[owner] = True
            family.topics.add((Layer.SIBLINGS, identifier))
            self._visit(identifier, relays)

    def recall(self, stored: Iterable[RepositoryInfo]) -> None:
        """Ask about what earlier runs brought too, since a relay no longer lists what is deleted.

        Call it after `want`.
        """
        infos = {info.address: info for info in stored}
        for address, info in infos.items():
            owner, identifier = address.owner, address.identifier
            relays = self._whole_relays | self._authors.get(owner, set())
            if self._is_private:  # Other relays must not hear of it.
                relays.intersection_update(info.announcement.relay_urls)
            if relays or owner in self._families[identifier].owners:
                self._visit(identifier, relays)
                for member in {owner, *info.maintainers}:
                    if sibling := infos.get(RepoAddress(member, identifier)):
                        self._follow(sibling.announcement, info.maintainers)

    def found(self, owner: Pubkey, identifier: str | None) -> set[RepoAddress]:
        families = self._families.values() if identifier is None else [self._families[identifier]]
        return {family.siblings[owner].address for family in families if owner in family.siblings}

    def gone_from(self, url: Url) -> dict[RepoAddress, Announcement]:
        """A server keeps the announcement of a repository that has left it, but no state."""
        gone = {}
        for repo in filter(self._is_listed, self.announced[url]):
            family = self._families[repo.identifier]
            announcement = family.siblings[repo.owner]
            is_elsewhere = announcement.relay_urls and url not in announcement.relay_urls
            if is_elsewhere and family.members.isdisjoint(family.signers_on[url]):
                gone[repo] = announcement
        return gone

    def stateless(self) -> list[Announcement]:
        """Repositories, asked for by name or owner, for which no relay has had a state."""
        return [
            family.siblings[owner]
            for family in self._families.values()
            for owner, visits in family.owners.items()
            if visits and owner in family.siblings and not family.has_state
        ]

    def offer(self, url: Url, events: list[Event]) -> None:
        announcements = [event for event in events if event.kind == kinds.ANNOUNCEMENT]
        for event in announcements:
            self._offer_announcement(url, event)
        # Once for all: a review takes the longer, the more siblings there are.
        for identifier in dict.fromkeys(event.value("d") or "" for event in announcements):
            if family := self._families.get(identifier):
                self._review(identifier, family)
        for event in events:
            if event.kind != kinds.ANNOUNCEMENT:
                self._offer_other(url, event)

    def settle(self) -> None:
        """Call it when the relays have given all they have.

        A key that is named counts as a maintainer unless its own announcement declines. So the
        state of one that has none must wait until no announcement can be on its way.
        """
        while self._undecided:
            family = self._families[self._undecided.pop()]
            self._take_states(family, list(family.states), is_final=True)

    def _offer_other(self, url: Url, event: Event) -> None:
        if event.kind == kinds.STATE:
            if family := self._families.get(event.value("d") or ""):
                family.states[event.id] = event
                family.signers_on[url].add(event.pubkey)
                self._take_states(family, [event.id])
        elif not kinds.is_ephemeral(event.kind) and (
            # A request to vanish refers to nothing, but only known authors' are asked for.
            self.agenda.add(event) or event.kind == kinds.VANISH
        ):
            self._take(event)

    def _offer_announcement(self, url: Url, event: Event) -> None:
        try:
            announcement = Announcement.parse(event)
        except Refused:
            if url in self._whole_relays or event.pubkey in self._authors:
                self._take(event)  # For the engine to say what is wrong.
            return
        author, identifier = event.pubkey, announcement.address.identifier
        family = self._families[identifier]
        self.announced[url].add(announcement.address)
        if self._is_listed(announcement.address):
            if author in self._authors:
                self.want(author, identifier, self._authors[author])
            if url in self._whole_relays:
                family.owners.setdefault(author, False)
                self._visit(identifier, [url])
        known = family.siblings.get(author)
        if known is None or event.outranks(known.event):
            family.siblings[author] = announcement

    def _review(self, identifier: str, family: _Family) -> None:
        siblings, relays = family.siblings, set[Url]()
        teams = teams_of(family.owners.keys() & siblings.keys(), siblings)
        family.members = set().union(*teams.values())
        for owner, team in teams.items():
            for author in team & siblings.keys():
                if family.owners[owner]:
                    relays.update(siblings[author].relay_urls)
                self._follow(siblings[author], team)
                self._take(siblings[author].event)
        if teams:
            family.topics.add((Layer.STATES, identifier))
            self._visit(identifier, relays)
        self._take_states(family, list(family.states))

    def _take_states(self, family: _Family, ids: list[EventId], is_final: bool = False) -> None:
        for event_id in ids:
            state = family.states[event_id]
            if state.pubkey not in family.members:
                continue
            if state.pubkey in family.siblings or is_final:
                del family.states[event_id]
                family.has_state = True
                self.agenda.add(state)
                self._take(state)
            else:
                self._undecided.add(state.value("d") or "")

    def _take(self, event: Event) -> None:
        if event.id not in self._taken:
            self._taken.add(event.id)
            self.chosen.append(event.id)

    def _follow(self, announcement: Announcement, maintainers: Iterable[Pubkey]) -> None:
        repo = announcement.address
        family = self._families[repo.identifier]
        family.followed.add(repo.coordinate)
        self.agenda.set_relays(repo.coordinate, family.relays)
        self.agenda.follow_repository(announcement, maintainers)

    def _visit(self, identifier: str, relays: Iterable[Url]) -> None:
        """Have these relays too asked about all that concerns the family."""
        family = self._families[identifier]
        if new := set(relays) - family.relays:
            family.relays |= new
            for coordinate in family.followed:
                self.agenda.set_relays(coordinate, family.relays)
        self.agenda.ask(identifier, family.relays, family.topics)
        if not new <= self._relays:
            self._relays |= new
            self.agenda.set_relays(CUT_OFF, self._relays)
