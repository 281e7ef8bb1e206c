"""Served events, read as a client of the relay would read them."""

import sqlite3
import time
from bisect import bisect_right
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from itertools import accumulate

import msgspec

from purgatorio.nostr.event import Event, EventId, Pubkey, is_hex32
from purgatorio.nostr.filter import Filter
from purgatorio.nostr.kinds import METADATA
from purgatorio.settings import KIB, MIB
from purgatorio.store import queries
from purgatorio.store.queries import Match
from purgatorio.web.render import clip

MAX_EVENTS = 10_000
"""For one query, like the bytes."""
MAX_BYTES = 32 * MIB
MAX_PROFILE_BYTES = 16 * KIB

_PROFILES_AT_ONCE = 1000


class _Profile(msgspec.Struct):
    display_name: str | None = None
    name: str | None = None


def where(
    kinds: Iterable[int], authors: Iterable[Pubkey] | None = None, **tags: Iterable[str]
) -> Filter:
    return Filter(
        kinds=frozenset(kinds),
        authors=None if authors is None else frozenset(authors),
        tags=tuple((name, frozenset(values)) for name, values in tags.items()),
    )


def number_in(event: Event, tag: str) -> int | None:
    text = event.value(tag) or ""
    return int(text) if text.isdecimal() and len(text) < 16 else None


def link_in(event: Event, tag: str) -> str | None:
    url = event.value(tag) or ""
    return url if url.startswith(("https://", "http://")) else None


class Events:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def find(self, *filters: Filter) -> list[Match]:
        """The newest first."""
        return queries.find(self._database, filters, time.time(), MAX_EVENTS, MAX_EVENTS)

    def load(self, matches: Sequence[Match]) -> list[Event]:
        """As many as fit into `MAX_BYTES`."""
        running_totals = list(accumulate(size for *_, size in matches))
        fitting = bisect_right(running_totals, MAX_BYTES)
        return list(map(Event.from_json, queries.load(self._database, matches[:fitting])))

    def read(self, *filters: Filter) -> list[Event]:
        return self.load(self.find(*filters))

    def with_ids(self, ids: Iterable[str], kinds: Iterable[int]) -> list[Event]:
        """The ids may come from tags, so those that are malformed are left out."""
        return self.read(Filter(ids=frozenset(filter(is_hex32, ids)), kinds=frozenset(kinds)))

    def descendants(
        self,
        roots: Iterable[EventId],
        kinds: Collection[int],
        authors: Collection[Pubkey] | None,
        depth: int,
    ) -> list[Match]:
        """The replies to `roots`, the replies to those, and so on. The newest first."""
        found: set[Match] = set()
        parents = set(roots)
        for _ in range(depth):
            new = set(self.find(where(kinds, authors, e=parents))) - found
            found |= new
            parents = {event_id for _, event_id, _, _ in new}
            if not new or len(found) >= MAX_EVENTS:
                break
        return sorted(found)

    def count(self, *filters: Filter) -> int:
        return queries.count(self._database, filters, time.time())

    def names(self, keys: Collection[Pubkey]) -> dict[Pubkey, str]:
        """What each calls itself in its profile, or nothing."""
        names, listed = dict.fromkeys(keys, ""), list(keys)
        for start in range(0, len(listed), _PROFILES_AT_ONCE):
            found = self.find(where([METADATA], listed[start : start + _PROFILES_AT_ONCE]))
            for event in self.load([match for match in found if match[3] <= MAX_PROFILE_BYTES]):
                with suppress(msgspec.DecodeError, RecursionError):
                    profile = msgspec.json.decode(event.content, type=_Profile)
                    names[event.pubkey] = clip(profile.display_name or profile.name or "", 40)
        return names
