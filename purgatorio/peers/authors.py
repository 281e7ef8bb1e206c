"""Follows people to their own relays (GRASP-03), where a reply may be all that was ever sent.

Known keys' relay lists are looked up. A maintainer's inboxes are then asked about the repository,
and the inboxes and outboxes of whoever has written in a thread are asked about that thread.
"""

import sqlite3
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import Self

from purgatorio.messages.notices import Dropped, Notice, Released
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId, Pubkey, coordinate_of, is_hex32
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.policy import Policy
from purgatorio.peers.catalogue import Catalogue
from purgatorio.peers.discussions import Discussions
from purgatorio.peers.reader import Reader
from purgatorio.peers.topics import Layer, Topic, address_topic
from purgatorio.store import lookups
from purgatorio.urls import WEBSOCKET, Url, parse_url

MAX_RELAYS = 4
"""Of one key's inboxes, and likewise its outboxes."""
MAX_THREAD_RELAYS = 32
MAX_REFERENCES = 16
"""Of the repositories that a root names, and of the events that a reply names."""

_MAX_LISTED = 100
"""Of a relay list's entries, those that are read."""
_KEYS_PER_TURN = 200
_ROOTS_PER_TURN = 20


@dataclass(frozen=True, slots=True)
class Relays:
    inboxes: tuple[Url, ...] = ()
    outboxes: tuple[Url, ...] = ()

    @classmethod
    def listed_in(cls, event: Event, ours: Collection[str]) -> Self:
        tags = list(islice(event.named("r"), _MAX_LISTED))

        def marked(marker: str) -> tuple[Url, ...]:
            texts = (tag[0] for tag in tags if tag and tag[1:2] in ((), ("",), (marker,)))
            urls = dict.fromkeys(parse_url(text, WEBSOCKET) for text in texts)
            return tuple(url for url in urls if url and not url.is_at(*ours))[:MAX_RELAYS]

        return cls(marked("read"), marked("write"))


_NO_RELAYS = Relays()


@dataclass(slots=True)
class _Thread:
    """An issue, a patch or a pull request, in which somebody with relays has written."""

    repositories: list[RepoAddress]
    writers: dict[Pubkey, None]
    """Its author first."""
    asked: set[Url] = field(default_factory=set)


class Authors:
    """Tells the catalogue what to ask of whom. Only keys with relays have their threads read."""

    def __init__(self, catalogue: Catalogue, reader: Reader, policy: Policy) -> None:
        self._catalogue = catalogue
        self._reader = reader
        self._policy = policy
        self._known: dict[Pubkey, Relays] = {}
        self._discussions = Discussions(policy.settings.max_branch_events)
        """Filed under their root."""
        self._threads: dict[EventId, _Thread] = {}
        self._threads_of: dict[Pubkey, set[EventId]] = {}
        self._threads_under: dict[str, set[EventId]] = {}
        """By identifier."""
        self._asked_for_maintainers: dict[str, set[tuple[Url, Topic]]] = {}
        """By identifier."""
        self._maintained: dict[Pubkey, set[str]] = {}
        """The identifiers under which a key has been a maintainer since the start."""
        self._terms = self._terms_now()
        self._bans = policy.bans

    async def load(self) -> None:
        """Read everything anew: at the start, and when the settings have changed."""
        for root in list(self._threads):
            self._forget_thread(root)
        authors = await self._reader.read(lookups.authors)
        await self._refresh(authors.union(self._known, self._policy.listed_keys))
        self._follow_maintainers(self._catalogue.identifiers())

    async def follow_policy(self) -> None:
        """Notices tell of each event that a ban hides or gives back, so few need reading again."""
        before, self._bans = self._bans, self._policy.bans
        if (terms := self._terms_now()) != self._terms:
            self._terms = terms
            await self.load()
        elif before.targets - self._bans.targets:  # Others may have written under what is back.
            await self._refresh([key for key, one in self._known.items() if one != _NO_RELAYS])

    def _terms_now(self) -> tuple[frozenset[Pubkey], tuple[str, ...]]:
        return frozenset(self._policy.listed_keys), self._policy.settings.domains

    async def hear(self, notices: list[Notice], changed: Collection[str]) -> None:
        """`changed` are the identifiers whose announcements the catalogue has just learnt."""
        released = [notice.event for notice in notices if isinstance(notice, Released)]
        dropped = [notice.event for notice in notices if isinstance(notice, Dropped)]
        for event in dropped:
            self._forget_thread(event.id)
        doubtful = {event.pubkey for event in dropped} | {
            event.pubkey
            for event in released
            if event.pubkey not in self._known or event.kind == kinds.RELAY_LIST
        }
        found = await self._reader.read(self._read_relays, doubtful) if doubtful else {}
        await self._refresh([key for key in doubtful if found.get(key) != self._known.get(key)])
        await self._leave({(root, one.pubkey) for one in dropped for root in _roots_named(one)})
        writings = [event for event in released if self._relays(event.pubkey) != _NO_RELAYS]
        await self._join([(root, one.pubkey) for one in writings for root in _roots_named(one)])
        fresh = [topic for event in released for topic in self._add(event)]
        await self._reader.walk(fresh, self._add)
        self._follow_maintainers(changed)
        for identifier in changed:
            for root in self._threads_under.get(identifier, ()):
                self._choose_relays(root)

    def _relays(self, key: Pubkey) -> Relays:
        return self._known.get(key, _NO_RELAYS)

    async def _refresh(self, keys: Collection[Pubkey]) -> None:
        """Read their relay lists again, and where they have written."""
        named: list[tuple[EventId, Pubkey]] = []

        def note(event: Event) -> list[Topic]:
            named.extend((root, event.pubkey) for root in _roots_named(event))
            return []

        waiting = iter(keys)
        while some := list(islice(waiting, _KEYS_PER_TURN)):
            found = await self._reader.read(self._read_relays, some)
            for key in some:
                self._ask_for_profile(key, -1)
                self._known.pop(key, None)
                if key in found:
                    self._known[key] = found[key]
                self._ask_for_profile(key, +1)
            self._follow_maintainers({one for key in some for one in self._maintained.get(key, ())})
            left = [root for key in some for root in self._leave_threads(key)]
            writers = [key for key, relays in found.items() if relays != _NO_RELAYS]
            await self._reader.walk([(Layer.WRITINGS, key) for key in writers], note)
            await self._join(named)
            named.clear()
            self._reconsider(left)

    async def _leave(self, named: Iterable[tuple[EventId, Pubkey]]) -> None:
        """Something that each key wrote under that event has gone, and perhaps all of it."""
        for root, key in named:
            if root not in self._threads_of.get(key, ()):
                continue
            if not await self._reader.read(lookups.has_written_under, key, root):
                self._threads_of[key].discard(root)
                self._strike_writer(root, key)
                self._reconsider([root])

    def _reconsider(self, roots: Iterable[EventId]) -> None:
        """These threads may have lost a writer."""
        for root in self._threads.keys() & roots:
            self._choose_relays(root)
            if all(self._relays(key) == _NO_RELAYS for key in self._threads[root].writers):
                self._forget_thread(root)

    def _read_relays(
        self, database: sqlite3.Connection, keys: Iterable[Pubkey]
    ) -> dict[Pubkey, Relays]:
        """Of known keys alone, since anybody can have a list stored."""
        found, ours = {}, self._policy.settings.domains
        for key in keys:
            if key in self._policy.listed_keys or lookups.is_author(database, key):
                event = lookups.served_at(database, coordinate_of(kinds.RELAY_LIST, key, ""))
                found[key] = Relays.listed_in(event, ours) if event else _NO_RELAYS
        return found

    def _ask_for_profile(self, key: Pubkey, step: int) -> None:
        if relays := self._known.get(key):
            for url in (*self._catalogue.named, *relays.outboxes):
                self._catalogue.ask(url, [(Layer.PROFILES, key)], step)

    def _follow_maintainers(self, identifiers: Iterable[str]) -> None:
        for identifier in identifiers:
            before, now = self._asked_for_maintainers.pop(identifier, set()), set()
            for coordinate, maintainers in self._catalogue.served_under(identifier).items():
                for key in maintainers:
                    self._maintained.setdefault(key, set()).add(identifier)
                    now |= {(url, address_topic(coordinate)) for url in self._relays(key).inboxes}
            for url, topic in before ^ now:
                self._catalogue.ask(url, [topic], +1 if (url, topic) in now else -1)
            if now:
                self._asked_for_maintainers[identifier] = now

    async def _join(self, named: list[tuple[EventId, Pubkey]]) -> None:
        """Each key has written under that event, if it is a root."""
        unknown, fresh = iter({root for root, _ in named}.difference(self._threads)), []
        while some := list(islice(unknown, _ROOTS_PER_TURN)):
            for event in await self._reader.served(some):
                if event.kind in kinds.ROOTS:
                    fresh += self._open_thread(event)
        for root, key in named:
            if thread := self._threads.get(root):
                thread.writers[key] = None
                self._threads_of.setdefault(key, set()).add(root)
        for root in self._threads.keys() & (root for root, _ in named):
            self._choose_relays(root)
        await self._reader.walk(fresh, self._add)

    def _open_thread(self, root: Event) -> list[Topic]:
        named = filter(None, map(RepoAddress.from_coordinate, root.values("a")))
        thread = _Thread(list(islice(named, MAX_REFERENCES)), {root.pubkey: None})
        self._threads[root.id] = thread
        for repo in thread.repositories:
            self._threads_under.setdefault(repo.identifier, set()).add(root.id)
        self._discussions.follow_root(root)
        return self._add(root)

    def _leave_threads(self, key: Pubkey) -> set[EventId]:
        """Return their roots."""
        roots = self._threads.keys() & self._threads_of.pop(key, ())
        for root in roots:
            self._strike_writer(root, key)
        return roots

    def _strike_writer(self, root: EventId, key: Pubkey) -> None:
        """An author keeps the first place."""
        if (thread := self._threads.get(root)) and key != next(iter(thread.writers)):
            thread.writers.pop(key, None)

    def _forget_thread(self, root: EventId) -> None:
        if thread := self._threads.pop(root, None):
            for url in thread.asked:
                self._catalogue.ask(url, self._discussions.topics(root), -1)
            self._discussions.forget(root)
            for repo in thread.repositories:
                self._threads_under[repo.identifier].discard(root)

    def _choose_relays(self, root: EventId) -> None:
        thread, chosen = self._threads[root], set()
        if any(self._catalogue.serves(repo.coordinate) for repo in thread.repositories):
            lists = map(self._relays, thread.writers)
            urls = dict.fromkeys(url for one in lists for url in (*one.inboxes, *one.outboxes))
            chosen = set(islice(urls, MAX_THREAD_RELAYS))
        for url in thread.asked ^ chosen:
            self._catalogue.ask(url, self._discussions.topics(root), +1 if url in chosen else -1)
        thread.asked = chosen

    def _add(self, served: Event) -> list[Topic]:
        """Return the topics that are new."""
        fresh = []
        for change in self._discussions.add(served):
            fresh += change.gained
            for url in self._threads[change.repository].asked:
                self._catalogue.ask(url, change.gained, +1)
                self._catalogue.ask(url, change.lost, -1)
        return fresh


def _roots_named(event: Event) -> list[EventId]:
    """The events under which it may stand. Replies name their root, as NIPs 10 and 22 ask."""
    if event.kind in kinds.NEED_NO_RELATION:
        return []
    own = [event.id] if event.kind in kinds.ROOTS else []
    return [*own, *islice(filter(is_hex32, event.references), MAX_REFERENCES)]
