"""Which of the events on relays belong to what `mirror` was asked for, and what to ask next.

The engine hosts every announcement that a mirror gives it, so strangers' are held back here.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from purgatorio.errors import Refused
from purgatorio.messages.reports import RepositoryInfo
from purgatorio.mirror.choice import leads_from
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId, Pubkey
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.announcement import Announcement
from purgatorio.nostr.nip34.authority import maintainers_by_owner
from purgatorio.peers.discussions import CUT_OFF, Change, Discussions
from purgatorio.peers.topics import ALL_ANNOUNCEMENTS, Layer, Topic
from purgatorio.urls import Url


@dataclass(slots=True)
class _Family:
    """What is known under one identifier."""

    owners: dict[Pubkey, bool] = field(default_factory=dict)
    """Whose repositories are wanted, and whether to visit the relays that they name."""
    siblings: dict[Pubkey, Announcement] = field(default_factory=dict)
    states: dict[EventId, tuple[Url, Event]] = field(default_factory=dict)
    """Those whose authors are not known to be maintainers, yet."""
    found_on: dict[Pubkey, Url] = field(default_factory=dict)
    members: set[Pubkey] = field(default_factory=set)
    has_state: bool = False
    signers_on: defaultdict[Url, set[Pubkey]] = field(default_factory=lambda: defaultdict(set))
    """By relay, whose states it has given."""
    relays: set[Url] = field(default_factory=set)
    topics: set[Topic] = field(default_factory=set)


class Selection:
    """Offer it genuine events; then empty `chosen` and `questions`."""

    def __init__(self, is_private: bool, is_listed: Callable[[RepoAddress], bool]) -> None:
        self.announced: defaultdict[Url, set[RepoAddress]] = defaultdict(set)
        """What each relay has given an announcement of, chosen or not."""
        self._is_private, self._is_listed = is_private, is_listed
        self.chosen: list[tuple[Url, Event]] = []
        self.questions: defaultdict[Url, list[Topic]] = defaultdict(list)
        self._taken: set[EventId] = set()
        self._whole_relays: set[Url] = set()
        self._authors: dict[Pubkey, set[Url]] = {}
        self._families: defaultdict[str, _Family] = defaultdict(_Family)
        self._undecided: set[str] = set()
        """The identifiers that have states for `settle`."""
        self._discussions = Discussions()
        self._cut_off = _Family()
        """Stored events whose repository nothing tells any more. Every relay is asked."""

    def want_relay(self, url: Url) -> None:
        self._whole_relays.add(url)
        self.questions[url].append(ALL_ANNOUNCEMENTS)

    def want(self, owner: Pubkey, identifier: str | None, relays: Iterable[Url]) -> None:
        if identifier is None:
            for url in relays:
                self._authors.setdefault(owner, set()).add(url)
                self.questions[url].append((Layer.AUTHORS, owner))
        else:
            family = self._families[identifier]
            family.owners[owner] = True
            self._ask(family, [(Layer.SIBLINGS, identifier)], relays)

    def want_thread(self, event_id: EventId, url: Url) -> None:
        """The event, and all that leads to it."""
        self._discussions.follow_cut_off([event_id])
        self._ask(self._cut_off, [(Layer.IDS, event_id)], [url])

    def recall(self, stored: Iterable[RepositoryInfo], cut_off: list[EventId]) -> list[Topic]:
        """Ask about what earlier runs brought too, since a relay no longer lists what is deleted.

        Call it after `want`. Return the topics whose stored events to pass to `ask_about`.
        """
        if self._is_private:
            cut_off = []
        self._discussions.follow_cut_off(cut_off)
        topics = [(Layer.IDS, event_id) for event_id in cut_off]
        infos = {info.address: info for info in stored}
        for address, info in infos.items():
            owner, identifier = address.owner, address.identifier
            family = self._families[identifier]
            relays = self._whole_relays | self._authors.get(owner, set())
            if self._is_private:  # Other relays must not hear of it.
                relays.intersection_update(info.announcement.relay_urls)
            if relays or owner in family.owners:
                self._ask(family, [], relays)
                topics.append((Layer.STATES, identifier))
                for member in {owner, *info.maintainers}:
                    if sibling := infos.get(RepoAddress(member, identifier)):
                        self._discussions.follow(sibling.announcement, info.maintainers)
                        topics += self.ask_about(sibling.announcement.event)
        return topics

    def ask_about(self, event: Event) -> list[Topic]:
        """Return the topics that are new."""
        return [topic for change in self._place(event) for topic in change.gained]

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
                family.states[event.id] = (url, event)
                family.signers_on[url].add(event.pubkey)
                self._take_states(family, [event.id])
        elif not kinds.is_ephemeral(event.kind) and (
            # A request to vanish refers to nothing, but only known authors' are asked for.
            self._place(event) or event.kind == kinds.VANISH
        ):
            self._take(url, event)

    def _offer_announcement(self, url: Url, event: Event) -> None:
        try:
            announcement = Announcement.parse(event)
        except Refused:
            if url in self._whole_relays or event.pubkey in self._authors:
                self._take(url, event)  # For the engine to say what is wrong.
            return
        author, identifier = event.pubkey, announcement.address.identifier
        family = self._families[identifier]
        self.announced[url].add(announcement.address)
        if self._is_listed(announcement.address):
            if author in self._authors:
                self.want(author, identifier, self._authors[author])
            if url in self._whole_relays:
                family.owners.setdefault(author, False)
                self._ask(family, [], [url])
        known = family.siblings.get(author)
        if known is None or event.outranks(known.event):
            family.siblings[author], family.found_on[author] = announcement, url

    def _review(self, identifier: str, family: _Family) -> None:
        siblings = family.siblings
        family.members, maintainers = set(), maintainers_by_owner(siblings)
        for owner in family.owners.keys() & siblings.keys():
            members = {*leads_from(owner, siblings), *maintainers[owner]}
            family.members |= members
            for author in members & siblings.keys():
                announcement = siblings[author]
                relays = announcement.relay_urls if family.owners[owner] else ()
                self._ask(family, [(Layer.STATES, identifier)], relays)
                self._discussions.follow(announcement, members)
                self._place(announcement.event)
                self._take(family.found_on[author], announcement.event)
        self._take_states(family, list(family.states))

    def _take_states(self, family: _Family, ids: list[EventId], is_final: bool = False) -> None:
        for event_id in ids:
            url, state = family.states[event_id]
            if state.pubkey not in family.members:
                continue
            if state.pubkey in family.siblings or is_final:
                del family.states[event_id]
                family.has_state = True
                self._place(state)
                self._take(url, state)
            else:
                self._undecided.add(state.value("d") or "")

    def _place(self, event: Event) -> list[Change]:
        changes = self._discussions.add(event)
        for change in changes:
            identifier = change.repository.split(":", 2)[-1]
            family = self._cut_off if change.repository == CUT_OFF else self._families[identifier]
            self._ask(family, change.gained)
        return changes

    def _take(self, url: Url, event: Event) -> None:
        if event.id not in self._taken:
            self._taken.add(event.id)
            self.chosen.append((url, event))

    def _ask(self, family: _Family, topics: list[Topic], relays: Iterable[Url] = ()) -> None:
        fresh = [topic for topic in topics if topic not in family.topics]
        family.topics.update(fresh)
        if fresh:
            for url in family.relays:
                self.questions[url] += fresh
        for url in set(relays) - family.relays:
            family.relays.add(url)
            self.questions[url] += family.topics
            if url not in self._cut_off.relays:
                self._ask(self._cut_off, [], [url])
