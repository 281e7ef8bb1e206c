"""Follows people to their own relays (GRASP-03), where a reply may be all that was ever sent.

Known keys' relay lists are looked up. A maintainer's inboxes are then asked about the repository,
and the inboxes and outboxes of whoever has written in a thread are asked about that thread.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Self

from purgatorio.messages.notices import Dropped, Notice, Released
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId, Pubkey, coordinate_of, is_hex32
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.policy import Policy
from purgatorio.peers.catalogue import Catalogue
from purgatorio.peers.reader import Reader
from purgatorio.peers.topics import Layer, address_topic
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
class _FollowedThread:
    """An issue, a patch or a pull request, in which somebody with relays has written."""

    repositories: list[str]
    writers: dict[Pubkey, None]
    """Those who have relays, its author first."""


class Authors:
    """Tells the agenda what to ask of whom. Only keys with relays have their threads read."""

    def __init__(self, catalogue: Catalogue, reader: Reader, policy: Policy) -> None:
        self._catalogue, self._agenda = catalogue, catalogue.agenda
        self._reader = reader
        self._policy = policy
        self._known: dict[Pubkey, Relays] = {}
        self._threads: dict[EventId, _FollowedThread] = {}
        self._threads_under: defaultdict[str, set[EventId]] = defaultdict(set)
        """By coordinate."""
        self._maintained: defaultdict[Pubkey, set[str]] = defaultdict(set)
        """The coordinates of all that a key has maintained since the start."""
        self._terms = self._terms_now()
        self._bans = policy.bans

    async def load(self) -> None:
        """Read everything anew: at the start, and when the settings have changed."""
        authors = await self._reader.read(lookups.authors)
        await self._refresh(authors.union(self._known, self._policy.listed_keys))
        self._follow_maintainers(self._catalogue.coordinates())

    async def follow_policy(self) -> None:
        """Notices tell of each event that a ban hides or gives back, so few need reading again."""
        before, self._bans = self._bans, self._policy.bans
        if (terms := self._terms_now()) != self._terms:
            self._terms = terms
            await self.load()
        elif before.targets - self._bans.targets:  # Others may have written under what is back.
            await self._refresh(list(filter(self._has_relays, self._known)))

    def _terms_now(self) -> tuple[frozenset[Pubkey], tuple[str, ...]]:
        return frozenset(self._policy.listed_keys), self._policy.settings.domains

    async def hear(self, notices: list[Notice], changed: Collection[str]) -> None:
        """`changed` are the coordinates of the repositories that the catalogue has just learnt."""
        released = [notice.event for notice in notices if isinstance(notice, Released)]
        dropped = [notice.event for notice in notices if isinstance(notice, Dropped)]
        doubtful = {event.pubkey for event in dropped} | {
            event.pubkey
            for event in released
            if event.pubkey not in self._known or event.kind == kinds.RELAY_LIST
        }
        found = await self._reader.read(self._read_relays, doubtful) if doubtful else {}
        await self._refresh([key for key in doubtful if found.get(key) != self._known.get(key)])

        roots = self._threads.keys() & (event.id for event in dropped)
        for event in dropped:  # It may have been the last that its author wrote in a thread.
            if self._has_relays(event.pubkey):
                roots.update(one for one in _roots_named(event) if self._is_writer(event, one))
        for event in released:
            if self._has_relays(event.pubkey):
                roots.update(one for one in _roots_named(event) if not self._is_writer(event, one))
        await self._review(roots)

        self._follow_maintainers(changed)
        for coordinate in changed:
            for root in self._threads_under.get(coordinate, ()):
                self._choose_relays(root)

    def _relays(self, key: Pubkey) -> Relays:
        return self._known.get(key, _NO_RELAYS)

    def _has_relays(self, key: Pubkey) -> bool:
        relays = self._relays(key)
        return bool(relays.inboxes or relays.outboxes)

    def _is_writer(self, event: Event, root: EventId) -> bool:
        return root in self._threads and event.pubkey in self._threads[root].writers

    async def _refresh(self, keys: Collection[Pubkey]) -> None:
        """Read their relay lists again, and the threads in which they have written."""
        roots: set[EventId] = set()
        if had_relays := set(filter(self._has_relays, keys)):
            threads = self._threads.items()
            roots = {root for root, one in threads if not had_relays.isdisjoint(one.writers)}
        waiting = iter(keys)
        while some := list(islice(waiting, _KEYS_PER_TURN)):
            found = await self._reader.read(self._read_relays, some)
            for key in some:
                self._note_relays(key, found.get(key))
            self._follow_maintainers({one for key in some for one in self._maintained.get(key, ())})
            if writings := [(Layer.WRITINGS, key) for key in filter(self._has_relays, some)]:
                async for event in self._reader.events(writings):
                    roots.update(_roots_named(event))
        await self._review(roots)

    def _read_relays(
        self, database: sqlite3.Connection, keys: Iterable[Pubkey]
    ) -> dict[Pubkey, Relays]:
        """Anybody can have a relay list stored, so keys that are not known are left out."""
        found, ours = {}, self._policy.settings.domains
        for key in keys:
            if key in self._policy.listed_keys or lookups.is_author(database, key):
                event = lookups.served_at(database, coordinate_of(kinds.RELAY_LIST, key, ""))
                found[key] = Relays.listed_in(event, ours) if event else _NO_RELAYS
        return found

    def _note_relays(self, key: Pubkey, relays: Relays | None) -> None:
        """None if the key is not known."""
        if relays:
            self._known[key] = relays
        else:
            self._known.pop(key, None)
        urls = (*self._catalogue.named, *relays.outboxes) if relays else ()
        self._agenda.ask(key, urls, [(Layer.PROFILES, key)])

    def _follow_maintainers(self, coordinates: Iterable[str]) -> None:
        for coordinate in coordinates:
            inboxes: set[Url] = set()
            for key in self._catalogue.maintainers_of_served(coordinate):
                self._maintained[key].add(coordinate)
                inboxes.update(self._relays(key).inboxes)
            self._agenda.ask(("inboxes", coordinate), inboxes, [address_topic(coordinate)])

    async def _review(self, roots: Iterable[EventId]) -> None:
        """Read who has written under each of these events, if it is a root and is served."""
        waiting = iter(roots)
        while some := list(islice(waiting, _ROOTS_PER_TURN)):
            unwanted = set(some)
            for root, writers in await self._reader.read(_read_threads, some):
                if with_relays := dict.fromkeys(filter(self._has_relays, writers)):
                    self._follow_thread(root, with_relays)
                    unwanted.remove(root.id)
            for gone in self._threads.keys() & unwanted:
                self._agenda.forget(gone)
                for coordinate in self._threads.pop(gone).repositories:
                    self._threads_under[coordinate].discard(gone)

    def _follow_thread(self, root: Event, writers: dict[Pubkey, None]) -> None:
        named = filter(RepoAddress.from_coordinate, root.values("a"))
        coordinates = list(islice(named, MAX_REFERENCES))
        self._threads[root.id] = _FollowedThread(coordinates, writers)
        for coordinate in coordinates:
            self._threads_under[coordinate].add(root.id)
        self._agenda.follow_thread(root)
        self._choose_relays(root.id)

    def _choose_relays(self, root: EventId) -> None:
        thread, urls = self._threads[root], {}
        if any(map(self._catalogue.serves, thread.repositories)):
            lists = map(self._relays, thread.writers)
            urls = dict.fromkeys(url for one in lists for url in (*one.inboxes, *one.outboxes))
        self._agenda.set_relays(root, islice(urls, MAX_THREAD_RELAYS))


def _read_threads(
    database: sqlite3.Connection, ids: list[EventId]
) -> list[tuple[Event, list[Pubkey]]]:
    """Each root among them, with its author and then the others who have written under it."""
    roots = [event for event in lookups.served_events(database, ids) if event.kind in kinds.ROOTS]
    return [(root, [root.pubkey, *lookups.writers_under(database, root.id)]) for root in roots]


def _roots_named(event: Event) -> list[EventId]:
    """The events under which it may stand. Replies name their root, as NIPs 10 and 22 ask."""
    if event.kind in kinds.NEED_NO_RELATION:
        return []
    own = [event.id] if event.kind in kinds.ROOTS else []
    return [*own, *islice(filter(is_hex32, event.references), MAX_REFERENCES)]
