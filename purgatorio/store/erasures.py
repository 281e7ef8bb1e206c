"""Deletions and requests to vanish: what they take away, and what they keep out afterwards.

A request that has matched an event leaves tombstones for good. Anybody can send one that matches
nothing, so those are kept apart, and do not last.
"""

import sqlite3
from collections.abc import Callable, Iterator

from purgatorio.nostr import kinds
from purgatorio.nostr.erasure import Erasure, erasure_of
from purgatorio.nostr.event import MAX_TIME, Event, Pubkey
from purgatorio.settings import DAY, Settings

SERVED_DAYS = 30
UNSEEN_DAYS = 180

_MOST_REMEMBERED = 4096
_USUAL_TAGS = 3
"""Of a request for one event: its id, its coordinate and its kind."""
_BYTES_PER_TAG = 256
"""About what a tag and its tombstone take in the database."""
_EVERYTHING = "*"
_COVERING = "author = ? AND target IN (?, ?, ?) AND until >= ?"
"""For the marks of an event: its author, its id, its coordinate, `_EVERYTHING` and its time."""

_Tombstone = tuple[str, int]
"""A target, and the time up to which its versions are deleted."""


class Erasures:
    """Works inside the caller's transaction. `take_out` is that of `Takedowns`."""

    def __init__(
        self, database: sqlite3.Connection, settings: Settings, take_out: Callable[..., None]
    ) -> None:
        self.has_anybody_vanished = False
        """Since the start."""
        self._database = database
        self._execute = database.execute
        self._settings = settings
        self._take_out = take_out
        self._without_requests: set[Pubkey] = set()
        """Some of the authors who have never asked for anything to be erased."""

    def is_unmatched(self, event: Event) -> bool:
        is_request = event.kind in kinds.ERASERS
        return is_request and self._any("unmatched WHERE id = ?", bytes.fromhex(event.id))

    def carry_out(self, event: Event, wall: float) -> None:
        """Do what it asks, if it is a deletion or a request to vanish."""
        if event.kind not in kinds.ERASERS or self.is_unmatched(event):
            return
        self._without_requests.discard(event.pubkey)
        erasure = erasure_of(event, *self._settings.domains) or Erasure(event.pubkey, 0)
        targets = list(_targets(erasure))
        if self._has_match(erasure):
            self.has_anybody_vanished |= erasure.everything
            for tombstone, condition, values in targets:
                self._bury(event.pubkey, *tombstone)
                self._take_out(condition, *values, is_leaving=not self._settings.ignore_deletions)
            return
        tombstones = [tombstone for tombstone, _, _ in targets] or [("", 0)]
        self._database.executemany(
            "INSERT OR IGNORE INTO unmatched VALUES (?, ?, ?, ?, ?)",
            ((event.pubkey, *one, bytes.fromhex(event.id), wall) for one in tombstones),
        )

    def makes_room(self, event: Event) -> bool:
        """Whether it is a request that erases more than it adds. A full disk takes no others."""
        erasure = erasure_of(event, *self._settings.domains)
        if erasure is None or self._settings.ignore_deletions:
            return False
        sizes: dict[int, int] = {}
        for _, condition, values in _targets(erasure):
            standing = (
                f"SELECT seq, bytes FROM events WHERE {condition} AND hidden IS NOT 'deleted'"
            )
            sizes.update(self._execute(standing, values))
        further_tags = max(0, len(event.tags) - _USUAL_TAGS)
        return sum(sizes.values()) >= len(event.to_json()) + further_tags * _BYTES_PER_TAG

    def cover(self, event: Event) -> bool:
        """Whether it is deleted. Requests that cover it have now matched, even if ignored."""
        if event.kind == kinds.VANISH or not self._has_asked(event.pubkey):  # The rest is slow.
            return False
        matched = self._execute(
            "DELETE FROM unmatched WHERE id IN"
            f" (SELECT id FROM unmatched WHERE {_COVERING}) RETURNING target, until",
            _marks(event),
        )
        for tombstone in matched.fetchall():
            self._bury(event.pubkey, *tombstone)
        return is_erased(self._database, event)

    def tidy(self, wall: float) -> None:
        unseen = wall - SERVED_DAYS * DAY
        self._take_out("id IN (SELECT id FROM unmatched WHERE at <= ?)", unseen, is_over=True)
        self._execute("DELETE FROM unmatched WHERE at <= ?", (unseen - UNSEEN_DAYS * DAY,))

    def forget(self) -> None:
        """A transaction was rolled back, and what it had removed is there again."""
        self._without_requests.clear()

    def _has_asked(self, author: Pubkey) -> bool:
        if author in self._without_requests:
            return False
        asked = "tombstones WHERE author = ?1 UNION ALL SELECT 1 FROM unmatched WHERE author = ?1"
        if self._any(asked, author):
            return True
        if len(self._without_requests) >= _MOST_REMEMBERED:
            self.forget()
        self._without_requests.add(author)
        return False

    def _has_match(self, erasure: Erasure) -> bool:
        """An event that an earlier request has taken away counts too."""
        buried = "tombstones WHERE author = ? AND target = ? AND until >= ?"
        return any(
            self._any(buried, erasure.author, *tombstone)
            or self._any(f"events WHERE {condition}", *values)
            for tombstone, condition, values in _targets(erasure)
        )

    def _bury(self, author: Pubkey, target: str, until: int) -> None:
        self._execute(
            "INSERT INTO tombstones VALUES (?, ?, ?)"
            " ON CONFLICT DO UPDATE SET until = max(until, excluded.until)",
            (author, target, until),
        )

    def _any(self, rows: str, *values: object) -> bool:
        return self._execute(f"SELECT 1 FROM {rows} LIMIT 1", values).fetchone() is not None


def is_erased(database: sqlite3.Connection, event: Event) -> bool:
    found = database.execute(
        f"SELECT 1 FROM (SELECT 1 FROM tombstones WHERE {_COVERING}"
        f" UNION ALL SELECT 1 FROM unmatched WHERE {_COVERING})"
        " WHERE NOT EXISTS (SELECT 1 FROM remembered WHERE name = 'ignore_deletions' AND value)",
        _marks(event) * 2,
    )
    return event.kind != kinds.VANISH and found.fetchone() is not None


def _marks(event: Event) -> tuple[object, ...]:
    event_id = None if event.kind == kinds.DELETION else event.id
    return event.pubkey, event_id, event.coordinate, _EVERYTHING, event.created_at


def _targets(erasure: Erasure) -> Iterator[tuple[_Tombstone, str, tuple[object, ...]]]:
    """Each with a condition on `events`, and its values. A plus keeps SQLite off that index."""
    author, until = bytes.fromhex(erasure.author), erasure.until
    for event_id in erasure.ids:
        condition = f"id = ? AND +pubkey = ? AND kind NOT IN {tuple(kinds.ERASERS)}"
        yield (event_id, MAX_TIME), condition, (bytes.fromhex(event_id), author)
    for coordinate in erasure.coordinates:
        yield (coordinate, until), "coordinate = ? AND created_at <= ?", (coordinate, until)
    if erasure.everything:
        condition = f"pubkey = ? AND created_at <= ? AND kind != {kinds.VANISH}"
        yield (_EVERYTHING, until), condition, (author, until)
