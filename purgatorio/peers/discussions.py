"""Which events belong to which repository, and so what to ask its relays about.

A repository's *trunk* is its announcement, its states, and the issues, patches and pull requests
that name it. Any other event that refers to the trunk heads a *branch*, and what refers to a
branch joins it. Branches are limited, or a relay could lead us down one thread for ever.
"""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, field

from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId, Pubkey, coordinate_of
from purgatorio.nostr.nip34.announcement import Announcement
from purgatorio.peers.topics import Layer, Topic, topics_about

CUT_OFF = ""
"""Stands for the repository of events that a deletion has parted from theirs."""
UNLIMITED = sys.maxsize
MAX_VERSIONS = 4
"""Of one replaceable event, the ids that are asked about."""


@dataclass(frozen=True, slots=True)
class Change:
    """An event belongs to this repository, whose relays have these topics more and fewer."""

    repository: str
    gained: list[Topic]
    lost: list[Topic]


@dataclass(eq=False, slots=True)
class _Branch:
    repository: str
    room: int


@dataclass(slots=True)
class _Discussion:
    trunk: _Branch
    topics: set[Topic] = field(default_factory=set)
    names: set[str] = field(default_factory=set)
    versions: dict[str, list[tuple[int, EventId]]] = field(default_factory=dict)


class Discussions:
    """A repository is called by its coordinate. Offer it events after those they refer to."""

    def __init__(self, branch_events: int = UNLIMITED) -> None:
        self._branch_events = branch_events
        self._discussions: dict[str, _Discussion] = {}
        self._branches: dict[str, tuple[_Branch, ...]] = {}
        """By id or coordinate; at most one for each repository."""

    def topics(self, repository: str) -> set[Topic]:
        discussion = self._discussions.get(repository)
        return discussion.topics if discussion else set()

    def follow(self, announcement: Announcement, maintainers: Iterable[Pubkey]) -> None:
        """From now on, `add` knows the announcement and its maintainers' states."""
        address = announcement.address
        states = (coordinate_of(kinds.STATE, key, address.identifier) for key in maintainers)
        self._file(self._trunk(address.coordinate), [address.coordinate, *states])

    def follow_cut_off(self, ids: Iterable[EventId]) -> None:
        """From now on, `add` knows these events. They share one branch."""
        self._trunk(CUT_OFF)
        self._file(_Branch(CUT_OFF, self._branch_events), ids)

    def follow_root(self, root: Event) -> None:
        """From now on, `add` knows it. Its id stands for the repository."""
        self._file(self._trunk(root.id), [root.id])

    def forget(self, repository: str) -> None:
        if discussion := self._discussions.get(repository):
            self._unfile(repository, list(discussion.names))
            del self._discussions[repository]

    def add(self, event: Event) -> list[Change]:
        """Empty if the event belongs to no repository. Adding it again changes nothing."""
        # A fork may refer to its origin, but is no part of it.
        references = () if event.kind in kinds.REPOSITORY else event.references
        found = (b for name in (*references, *event.names) for b in self._branches.get(name, ()))
        roomiest = {b.repository: b for b in sorted(found, key=lambda branch: branch.room)}
        if event.coordinate:  # A new version stays where the old one was.
            roomiest |= {b.repository: b for b in self._branches.get(event.coordinate, ())}
        return [self._join(branch, event) for branch in roomiest.values()]

    def _join(self, branch: _Branch, event: Event) -> Change:
        repository = branch.repository
        discussion, topics = self._discussions[repository], topics_about(event)
        gained = [topic for topic in dict.fromkeys(topics) if topic not in discussion.topics]
        if not gained or branch.room <= 0:
            return Change(repository, [], [])
        assets = [value for layer, value in gained if layer is Layer.IDS]
        is_root = event.kind in kinds.ROOTS and repository in (*event.references, event.id)
        if branch is discussion.trunk and not (is_root or event.kind in kinds.REPOSITORY):
            branch = _Branch(repository, self._branch_events)
        if branch is not discussion.trunk:
            branch.room -= (event.coordinate not in discussion.versions) + len(assets)
        discussion.topics.update(gained)
        self._file(branch, [*event.names, *(id for id in assets if id not in discussion.names)])
        return Change(repository, gained, self._retire_old_version(discussion, event))

    def _retire_old_version(self, discussion: _Discussion, event: Event) -> list[Topic]:
        """Every push makes a new state, so the ids of former ones must not pile up."""
        if event.coordinate is None:
            return []
        versions = discussion.versions.setdefault(event.coordinate, [])
        versions.sort(reverse=True)
        retired = [event_id for _, event_id in versions[MAX_VERSIONS - 1 :]]
        versions[MAX_VERSIONS - 1 :] = [(event.created_at, event.id)]
        self._unfile(discussion.trunk.repository, retired)
        lost = [(Layer.REPLIES, event_id) for event_id in retired]
        discussion.topics.difference_update(lost)
        return lost

    def _trunk(self, repository: str) -> _Branch:
        new = _Discussion(_Branch(repository, UNLIMITED))
        return self._discussions.setdefault(repository, new).trunk

    def _file(self, branch: _Branch, names: Iterable[str]) -> None:
        for name in names:
            self._discussions[branch.repository].names.add(name)
            self._branches[name] = (*self._take_others(name, branch.repository), branch)

    def _unfile(self, repository: str, names: list[str]) -> None:
        for name in names:
            self._discussions[repository].names.remove(name)
            if others := self._take_others(name, repository):
                self._branches[name] = others

    def _take_others(self, name: str, repository: str) -> tuple[_Branch, ...]:
        return tuple(b for b in self._branches.pop(name, ()) if b.repository != repository)
