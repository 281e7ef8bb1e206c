"""Deletions and requests to vanish: what they take away, and what they keep out afterwards."""

import logging
import sqlite3
from collections.abc import Callable, Iterator

import msgspec

from purgatorio.errors import Refused
from purgatorio.nostr import kinds
from purgatorio.nostr.erasure import Erasure, erasure_of
from purgatorio.nostr.event import MAX_TIME, Event, Pubkey, is_hex32
from purgatorio.nostr.nip34.announcement import Announcement
from purgatorio.settings import Settings
from purgatorio.store.unmatched import COVERING, EVERYTHING, Tombstone, Unmatched

_EVENT_TABLES = ("events", "held", "replaced", "hidden")

log = logging.getLogger("purgatorio.store")


class Erasures:
    """Works inside the caller's transaction. `delete` and `expire` take an SQL condition."""

    def __init__(
        self,
        database: sqlite3.Connection,
        settings: Settings,
        delete: Callable[..., None],
        expire: Callable[..., None],
    ) -> None:
        self._database = database
        self._execute = database.execute
        self._settings = settings
        self._delete = delete
        self._unmatched = Unmatched(database, expire)

    def is_unmatched(self, event: Event) -> bool:
        return event.kind in kinds.ERASERS and event.id in self._unmatched

    def tidy(self, wall: float) -> None:
        self._unmatched.tidy(wall)

    def carry_out(self, event: Event, wall: float) -> None:
        """Do what it asks, if it is a deletion or a request to vanish."""
        if event.kind not in kinds.ERASERS or event.id in self._unmatched:
            return
        erasure = erasure_of(event, *self._settings.domains) or Erasure(event.pubkey, 0)
        tombstones = [tombstone for tombstone, _, _ in _targets(erasure)]
        if not self._has_match(erasure):
            self._unmatched.add(event, tombstones, wall)
            return
        for tombstone in tombstones:
            self._bury(event.pubkey, *tombstone)
        if not self._are_ignored():
            self._erase(erasure)

    def ignore(self, ignore: bool, wall: float) -> None:
        """When that ends, all that was asked for meanwhile is carried out."""
        if ignore == self._are_ignored():
            return
        if ignore:
            self._execute("INSERT INTO ignoring_deletions VALUES (?)", (wall,))
            return
        log.warning("ignore-deletions is off now, so the stored requests are being carried out")
        self._execute("DELETE FROM ignoring_deletions")
        rows = self._execute(
            "SELECT author, until, json_group_array(target) FROM tombstones"
            " WHERE target NOT LIKE 'public %' GROUP BY author, until"
        )
        for author, until, listed in rows.fetchall():
            targets = msgspec.json.decode(listed, type=frozenset[str])
            ids = frozenset(filter(is_hex32, targets))
            coordinates = targets - ids - {EVERYTHING}
            self._erase(Erasure(author, until, ids, coordinates, EVERYTHING in targets))

    def _are_ignored(self) -> bool:
        return self._any("ignoring_deletions")

    def block(self, event: Event) -> bool:
        """Whether it is deleted. Requests that cover it have now matched, even if ignored."""
        asked = "tombstones WHERE author = ?1 UNION ALL SELECT 1 FROM unmatched WHERE author = ?1"
        if not self._any(asked, event.pubkey):  # Most have deleted nothing; the rest is slow.
            return False
        if event.kind != kinds.VANISH:
            for request in self._unmatched.covering(_marks(event)):
                for tombstone in self._unmatched.take(request):
                    self._bury(event.pubkey, *tombstone)
        return is_erased(self._database, event)

    def _has_match(self, erasure: Erasure) -> bool:
        """An event that an earlier request has taken away counts too."""
        buried = "tombstones WHERE author = ? AND target = ? AND until >= ?"
        return any(
            self._any(buried, erasure.author, *tombstone)
            or any(self._any(f"{table} WHERE {condition}", *values) for table in _EVENT_TABLES)
            for tombstone, condition, values in _targets(erasure)
        ) or bool(self._former_states(erasure))

    def _erase(self, erasure: Erasure) -> None:
        for _, condition, values in _targets(erasure):
            self._erase_where(condition, *values)
        self._database.executemany(
            "DELETE FROM history WHERE rowid = ?", self._former_states(erasure)
        )

    def _former_states(self, erasure: Erasure) -> list[tuple[int]]:
        old = self._execute("SELECT rowid, json FROM history WHERE author = ?", (erasure.author,))
        return [(rowid,) for rowid, json in old if _is_covered(json, erasure)]

    def catch_up(self, event: Event) -> None:
        """For a git event that was just written: its deletion may have overtaken it."""
        if self.block(event):
            self._erase_where("id = ?", bytes.fromhex(event.id))

    def _erase_where(self, condition: str, *values: object) -> None:
        self._delete(condition, *values)
        for table in ("replaced", "hidden"):
            self._execute(f"DELETE FROM {table} WHERE {condition}", values)

    def turned_private(self, announcement: Event) -> None:
        """Its older, public versions count as deleted, or anybody could send one again."""
        self._bury(announcement.pubkey, _public(announcement), announcement.created_at)

    def _bury(self, author: Pubkey, target: str, until: int) -> None:
        self._execute(
            "INSERT INTO tombstones VALUES (?, ?, ?)"
            " ON CONFLICT DO UPDATE SET until = max(until, excluded.until)",
            (author, target, until),
        )

    def _any(self, rows: str, *values: object) -> bool:
        return self._execute(f"SELECT 1 FROM {rows} LIMIT 1", values).fetchone() is not None


def is_erased(database: sqlite3.Connection, event: Event) -> bool:
    if event.kind == kinds.VANISH:
        return False
    found = database.execute(
        f"SELECT 1 FROM (SELECT 1 FROM tombstones WHERE {COVERING}"
        f" UNION ALL SELECT 1 FROM unmatched WHERE {COVERING})"
        " WHERE NOT EXISTS (SELECT 1 FROM ignoring_deletions)",
        _marks(event) * 2,
    )
    return found.fetchone() is not None or _has_turned_private(database, event)


def _marks(event: Event) -> tuple[object, ...]:
    event_id = None if event.kind == kinds.DELETION else event.id
    return event.pubkey, event_id, event.coordinate, EVERYTHING, event.created_at


def _has_turned_private(database: sqlite3.Connection, event: Event) -> bool:
    if event.kind != kinds.ANNOUNCEMENT or Announcement.parse(event).is_private:
        return False
    found = database.execute(
        "SELECT 1 FROM tombstones WHERE author = ? AND target = ? AND until >= ?",
        (event.pubkey, _public(event), event.created_at),
    )
    return found.fetchone() is not None


def _targets(erasure: Erasure) -> Iterator[tuple[Tombstone, str, tuple[object, ...]]]:
    """Each with a condition, and its values, for any table that begins like `events`."""
    author, until = bytes.fromhex(erasure.author), erasure.until
    for event_id in erasure.ids:
        condition = f"id = ? AND pubkey = ? AND kind NOT IN {tuple(kinds.ERASERS)}"
        yield (event_id, MAX_TIME), condition, (bytes.fromhex(event_id), author)
    for coordinate in erasure.coordinates:
        condition = "coordinate = ? AND pubkey = ? AND created_at <= ?"
        yield (coordinate, until), condition, (coordinate, author, until)
    if erasure.everything:
        condition = f"pubkey = ? AND created_at <= ? AND +kind != {kinds.VANISH}"
        yield (EVERYTHING, until), condition, (author, until)


def _public(announcement: Event) -> str:
    return f"public {announcement.coordinate}"


def _is_covered(json: bytes, erasure: Erasure) -> bool:
    try:
        state = Event.from_json(json)
    except Refused:
        return False  # A damaged row is for `verify`, and must not stop a deletion.
    return erasure.covers(state.id, state.created_at, state.coordinate)
