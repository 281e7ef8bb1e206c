"""What to ask of which relay. Sync, `mirror`, `import` and `export` differ only in the roots.

A *discussion* is all that leads to one root, and each of its relays is asked about each of its
events. A repository's *trunk* is its announcement, its states, and the issues, patches and pull
requests that name it. Any other event that refers to the trunk heads a *branch*, and what refers
to a branch joins it. Branches are limited, or a relay could lead us down one thread for ever.
"""

import sys
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass, field

from purgatorio.counting import adjust
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId, Pubkey, coordinate_of
from purgatorio.nostr.nip34.announcement import Announcement
from purgatorio.peers.topics import Layer, Topic, topics_about
from purgatorio.urls import Url

CUT_OFF = ""
"""Stands for the root of events that a deletion has parted from theirs."""
UNLIMITED = sys.maxsize
MAX_VERSIONS = 4
"""Of one replaceable event, the ids that are asked about."""


@dataclass(eq=False, slots=True)
class _Branch:
    root: str
    room: int
    """How many more events may join it."""


@dataclass(slots=True)
class _Discussion:
    trunk: _Branch
    asks_profiles: bool
    relays: frozenset[Url] = frozenset()
    topics: set[Topic] = field(default_factory=set)
    names: set[str] = field(default_factory=set)
    """The ids and coordinates of its events."""
    versions: dict[str, list[tuple[int, EventId]]] = field(default_factory=dict)
    """By coordinate, the date and id of each version that is asked about."""


class Agenda:
    """A root is a repository's coordinate, a thread's id or `CUT_OFF`. It does no I/O.

    With `asks_profiles`, a repository's relays are also asked for the profiles of its authors.
    """

    def __init__(self, branch_events: int = UNLIMITED, asks_profiles: bool = False) -> None:
        self.topics: dict[Url, dict[Topic, int]] = {}
        """By relay, in the order in which they came. Each topic counts those who want it."""
        self.needs_choosing = True
        """Whether the relays that are worth following may have changed."""
        self._branch_events, self._asks_profiles = branch_events, asks_profiles
        self._questions: dict[Hashable, tuple[tuple[Url, ...], tuple[Topic, ...]]] = {}
        self._discussions: dict[str, _Discussion] = {}
        self._branches: dict[str, tuple[_Branch, ...]] = {}
        """By id or coordinate; at most one for each root."""
        self._touched: defaultdict[Url, set[Topic]] = defaultdict(set)
        self._unread: set[Topic] = set()

    def ask(self, asker: Hashable, relays: Collection[Url], topics: Collection[Topic]) -> None:
        """Ask for topics outside any discussion, in place of what `asker` asked for before."""
        self._count(*self._questions.pop(asker, ((), ())), -1)
        if relays:
            self._questions[asker] = tuple(relays), tuple(topics)
            self._count(relays, topics, +1)

    def follow_repository(self, announcement: Announcement, maintainers: Iterable[Pubkey]) -> None:
        """From now on, `add` knows the announcement and its maintainers' states."""
        address = announcement.address
        states = (coordinate_of(kinds.STATE, key, address.identifier) for key in maintainers)
        self._file(self._discussion(address.coordinate).trunk, [address.coordinate, *states])
        self._unread.add((Layer.STATES, address.identifier))
        self.add(announcement.event)

    def follow_thread(self, root: Event) -> None:
        discussion = self._discussion(root.id)
        discussion.asks_profiles = False
        self._file(discussion.trunk, [root.id])
        self.add(root)

    def follow_cut_off(self, ids: Collection[EventId]) -> None:
        """From now on, `add` knows these events. They share one branch."""
        self._file(_Branch(CUT_OFF, self._branch_events), ids)
        self._unread.update((Layer.IDS, event_id) for event_id in ids)

    def set_relays(self, root: str, relays: Iterable[Url]) -> None:
        """These, and no others, are asked about its discussion."""
        discussion = self._discussion(root)
        before, discussion.relays = discussion.relays, frozenset(relays)
        if before != discussion.relays:
            topics = _with_profiles(discussion, discussion.topics)
            self._count(before - discussion.relays, topics, -1)
            self._count(discussion.relays - before, topics, +1)

    def forget(self, root: str) -> None:
        if discussion := self._discussions.get(root):
            self.set_relays(root, ())
            self._unfile(root, list(discussion.names))
            del self._discussions[root]

    def add(self, event: Event) -> bool:
        """Return whether it belongs to a discussion. Add events after those that they refer to.

        Adding one again changes nothing.
        """
        if not self._branches:
            return False
        # A fork may refer to its origin, but is no part of it.
        references = () if event.kind in kinds.REPOSITORY else event.references
        # In each discussion that it refers to, it joins the branch that has the most room.
        roomiest: dict[str, _Branch] = {}
        for name in (*references, *event.names):
            for branch in self._branches.get(name, ()):
                # A new version of a replaceable event stays where the old one was.
                is_its_own = name == event.coordinate
                if is_its_own or branch.room >= roomiest.get(branch.root, branch).room:
                    roomiest[branch.root] = branch
        for branch in roomiest.values():
            self._join(branch, event)
        return bool(roomiest)

    def remove(self, event: Event) -> None:
        """An issue, patch or pull request that is gone is no longer asked about. Replies are."""
        if event.kind in kinds.ROOTS:
            for branch in self._branches.get(event.id, ()):
                self._retire(self._discussions[branch.root], Layer.THREADS, [event.id])

    def take_unread(self) -> set[Topic]:
        """The topics that are new. Our own database may have events about them already."""
        unread, self._unread = self._unread, set()
        return unread

    def take_changes(self) -> Iterator[tuple[Url, list[Topic], list[Topic]]]:
        """Yield each relay with the topics that it has gained and lost. One with none left goes."""
        while self._touched:
            url, touched = self._touched.popitem()
            if wanted := self.topics[url]:
                lost = [topic for topic in touched if topic not in wanted]
                yield url, sorted(touched.difference(lost)), lost
            else:
                del self.topics[url]
                self.needs_choosing = True

    def _join(self, branch: _Branch, event: Event) -> None:
        discussion = self._discussions[branch.root]
        gained = set(topics_about(event)) - discussion.topics
        if not gained or branch.room <= 0:
            return
        assets = [value for layer, value in gained if layer is Layer.IDS]
        opens_thread = event.kind in kinds.ROOTS and branch.root in (*event.references, event.id)
        if branch is discussion.trunk and not (opens_thread or event.kind in kinds.REPOSITORY):
            branch = _Branch(branch.root, self._branch_events)
        if branch is not discussion.trunk:
            # A release takes room for each of its assets. A new version of an event takes none.
            branch.room -= len(assets)
            if event.coordinate not in discussion.versions:
                branch.room -= 1
        discussion.topics |= gained
        self._unread |= gained
        self._count(discussion.relays, _with_profiles(discussion, gained), +1)
        self._file(branch, [*event.names, *(id for id in assets if id not in discussion.names)])
        if event.coordinate:
            # Every push makes a new state, so the ids of former ones must not pile up.
            versions = sorted(discussion.versions.get(event.coordinate, ()), reverse=True)
            kept, former = versions[: MAX_VERSIONS - 1], versions[MAX_VERSIONS - 1 :]
            discussion.versions[event.coordinate] = [*kept, (event.created_at, event.id)]
            self._retire(discussion, Layer.REPLIES, [event_id for _, event_id in former])

    def _retire(self, discussion: _Discussion, layer: Layer, ids: list[EventId]) -> None:
        lost = discussion.topics.intersection((layer, event_id) for event_id in ids)
        discussion.topics -= lost
        self._count(discussion.relays, lost, -1)
        self._unfile(discussion.trunk.root, ids)

    def _count(self, relays: Iterable[Url], topics: Collection[Topic], step: int) -> None:
        """One more, or one fewer, wants these topics of each relay."""
        if not topics:
            return
        for url in relays:
            if url not in self.topics:
                self.topics[url] = {}
                self.needs_choosing = True
            for topic in topics:
                adjust(self.topics[url], topic, step)
            self._touched[url].update(topics)

    def _discussion(self, root: str) -> _Discussion:
        if root not in self._discussions:
            self._discussions[root] = _Discussion(_Branch(root, UNLIMITED), self._asks_profiles)
        return self._discussions[root]

    def _file(self, branch: _Branch, names: Iterable[str]) -> None:
        """From now on, these ids and coordinates lead to `branch`."""
        for name in names:
            self._discussion(branch.root).names.add(name)
            self._branches[name] = (*self._take_others(name, branch.root), branch)

    def _unfile(self, root: str, names: list[str]) -> None:
        for name in names:
            self._discussions[root].names.discard(name)
            if others := self._take_others(name, root):
                self._branches[name] = others

    def _take_others(self, name: str, root: str) -> tuple[_Branch, ...]:
        """Remove all the branches that a name leads to, and return those of other roots."""
        return tuple(branch for branch in self._branches.pop(name, ()) if branch.root != root)


def _with_profiles(discussion: _Discussion, topics: Collection[Topic]) -> Collection[Topic]:
    if not discussion.asks_profiles:
        return topics
    # Each author in a discussion has one topic in this layer.
    authors = (value for layer, value in topics if layer is Layer.VANISHINGS)
    return [*topics, *((Layer.PROFILES, key) for key in authors)]
