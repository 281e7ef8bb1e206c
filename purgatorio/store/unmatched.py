"""Deletion requests that have matched no event yet. Anybody can send those, so they do not last."""

import sqlite3
from collections.abc import Callable

from purgatorio.nostr.event import Event, EventId

SERVED_DAYS = 30
UNSEEN_DAYS = 180

Tombstone = tuple[str, int]
"""A target, and the time up to which its versions are deleted."""

COVERING = "author = ? AND target IN (?, ?, ?) AND until >= ?"
"""For the marks of an event: its author, its id, its coordinate, `EVERYTHING` and its time."""
EVERYTHING = "*"

_NOTHING = ("", 0)


class Unmatched:
    """Works inside the caller's transaction."""

    def __init__(self, database: sqlite3.Connection, delete_where: Callable[..., None]) -> None:
        self._database = database
        self._execute = database.execute
        self._delete_where = delete_where

    def __contains__(self, request: EventId) -> bool:
        found = self._execute("SELECT 1 FROM unmatched WHERE id = ?", (bytes.fromhex(request),))
        return found.fetchone() is not None

    def add(self, request: Event, tombstones: list[Tombstone], wall: float) -> None:
        key = bytes.fromhex(request.id)
        self._database.executemany(
            "INSERT OR IGNORE INTO unmatched VALUES (?, ?, ?, ?, ?)",
            ((request.pubkey, *one, key, wall) for one in tombstones or [_NOTHING]),
        )

    def take(self, request: EventId) -> list[Tombstone]:
        taken = "DELETE FROM unmatched WHERE id = ? RETURNING target, until"
        return self._execute(taken, (bytes.fromhex(request),)).fetchall()

    def covering(self, marks: tuple[object, ...]) -> set[EventId]:
        rows = self._execute(f"SELECT lower(hex(id)) FROM unmatched WHERE {COVERING}", marks)
        return {request for (request,) in rows}

    def tidy(self, wall: float) -> None:
        older = "id IN (SELECT id FROM unmatched WHERE at <= ?)"
        unseen = wall - SERVED_DAYS * 86400
        self._delete_where(older, unseen)
        self._execute(f"DELETE FROM hidden WHERE {older}", (unseen,))
        self._execute("DELETE FROM unmatched WHERE at <= ?", (unseen - UNSEEN_DAYS * 86400,))
