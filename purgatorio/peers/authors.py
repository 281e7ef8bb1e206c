"""Follows people to their own relays (GRASP-03), where a reply may be all that was ever sent.

Known keys' relay lists are looked up. Whoever has opened an issue, a patch or a pull request
here then has their inboxes asked about its discussion.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice
from typing import Self

from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, Pubkey, coordinate_of
from purgatorio.nostr.nip34.policy import Policy
from purgatorio.peers.catalogue import Catalogue
from purgatorio.peers.discussions import Discussions
from purgatorio.peers.reader import Reader
from purgatorio.peers.topics import Layer, Topic
from purgatorio.store import lookups
from purgatorio.urls import WEBSOCKET, Url, parse_url

MAX_RELAYS = 4
"""Of one key's inboxes, and likewise its outboxes."""
MAX_REPOSITORIES = 16
"""Of those that one root names."""

_KEYS_PER_TURN = 200


@dataclass(frozen=True, slots=True)
class Relays:
    inboxes: tuple[Url, ...] = ()
    outboxes: tuple[Url, ...] = ()

    @classmethod
    def listed_in(cls, event: Event, ours: Collection[str]) -> Self:
        def marked(marker: str) -> tuple[Url, ...]:
            tags = (tag for tag in event.tags if len(tag) > 1 and tag[0] == "r")
            texts = (tag[1] for tag in tags if tag[2:3] in ((), ("",), (marker,)))
            urls = dict.fromkeys(parse_url(text, WEBSOCKET) for text in islice(texts, MAX_RELAYS))
            return tuple(url for url in urls if url and not url.is_at(*ours))

        return cls(marked("read"), marked("write"))


_NO_RELAYS = Relays()


class Authors:
    """Tells the catalogue what to ask of whom. Only keys with inboxes have their threads read."""

    def __init__(self, catalogue: Catalogue, reader: Reader, policy: Policy) -> None:
        self._catalogue = catalogue
        self._reader = reader
        self._policy = policy
        self._known: dict[Pubkey, Relays] = {}
        self._threads = Discussions(policy.settings.max_branch_events)
        """Filed under the author of their root."""
        self._authors_in: defaultdict[str, set[Pubkey]] = defaultdict(set)
        self._served: set[str] = set()
        """Those repositories of `_authors_in` that were served at the last look."""

    async def load(self) -> None:
        """Read everything anew: at the start, and when bans or settings have changed."""
        authors = await self._reader.read(lookups.authors)
        await self._refresh(authors.union(self._known, self._policy.listed_keys))

    async def hear(self, released: list[Event], announcements_changed: bool) -> None:
        stale = {
            event.pubkey
            for event in released
            if event.pubkey not in self._known or event.kind in (kinds.RELAY_LIST, *kinds.ERASERS)
        }
        if announcements_changed:
            served = set(filter(self._catalogue.serves, self._authors_in))
            stale.update(*(self._authors_in[name] for name in served ^ self._served))
            self._served = served
        await self._refresh(stale)
        fresh = [topic for event in released for topic in self._add(event)]
        await self._reader.walk(fresh, self._add)

    async def _refresh(self, keys: Collection[Pubkey]) -> None:
        waiting = iter(keys)
        while some := list(islice(waiting, _KEYS_PER_TURN)):
            found = await self._reader.read(self._read_relays, some)
            for key in some:
                self._count(key, -1)
                self._threads.forget(key)
                self._known.pop(key, None)
                if key in found:
                    self._known[key] = found[key]
                    self._count(key, +1)
            roots = [(Layer.ROOTS, key) for key, relays in found.items() if relays.inboxes]
            await self._reader.walk(roots, self._add)

    def _read_relays(
        self, database: sqlite3.Connection, keys: list[Pubkey]
    ) -> dict[Pubkey, Relays]:
        """Of known keys alone, since anybody can have a list stored."""
        found, ours = {}, self._policy.settings.domains
        for key in keys:
            if key in self._policy.listed_keys or lookups.is_author(database, key):
                event = lookups.served_at(database, coordinate_of(kinds.RELAY_LIST, key, ""))
                found[key] = Relays.listed_in(event, ours) if event else _NO_RELAYS
        return found

    def _count(self, key: Pubkey, step: int) -> None:
        if relays := self._known.get(key):
            for url in (*self._catalogue.named, *relays.outboxes):
                self._catalogue.ask(url, [(Layer.PROFILES, key)], step)
            for url in relays.inboxes:
                self._catalogue.ask(url, self._threads.topics(key), step)

    def _add(self, served: Event) -> list[Topic]:
        """Return the topics that are new."""
        if served.kind in kinds.ROOTS and self._known.get(served.pubkey, _NO_RELAYS).inboxes:
            self._note_root(served)
        fresh = []
        for change in self._threads.add(served):
            fresh += change.gained
            for url in self._known[change.repository].inboxes:
                self._catalogue.ask(url, change.gained, +1)
                self._catalogue.ask(url, change.lost, -1)
        return fresh

    def _note_root(self, root: Event) -> None:
        named = (value for value in root.values("a") if value.startswith(f"{kinds.ANNOUNCEMENT}:"))
        for repository in islice(named, MAX_REPOSITORIES):
            self._authors_in[repository].add(root.pubkey)
            if self._catalogue.serves(repository):
                self._served.add(repository)
                self._threads.follow_root(root)
