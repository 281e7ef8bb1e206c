"""Reading the bans, and the events that they hide."""

import sqlite3
from dataclasses import dataclass

import msgspec

from purgatorio.nostr.event import Event, EventId, is_hex32
from purgatorio.nostr.nip34.address import Oid
from purgatorio.nostr.nip34.bans import Ban, Bans
from purgatorio.nostr.nip34.git_event import GitEvent, parse_git_event
from purgatorio.nostr.nip34.policy import Origin
from purgatorio.store.changes import Host, PullRef
from purgatorio.store.reads import select


@dataclass(frozen=True, slots=True)
class Belongings:
    """What comes back with a hidden git event."""

    held_from: Origin | None = None
    """None if it was served."""
    host: Host | None = None
    refs: tuple[PullRef, ...] = ()

    @staticmethod
    def from_json(text: bytes) -> "Belongings":
        return msgspec.json.decode(text, type=Belongings)


def list_bans(database: sqlite3.Connection) -> list[Ban]:
    return [Ban(**row) for row in select(database, "SELECT * FROM bans ORDER BY at, target")]


def load_bans(database: sqlite3.Connection) -> Bans:
    return Bans(ban.target for ban in list_bans(database))


def is_hidden(database: sqlite3.Connection, event_id: EventId) -> bool:
    """Purged events count, and those on their way back do not."""
    rows = select(
        database,
        "SELECT 1 FROM hidden WHERE id = :id AND NOT is_returning"
        " UNION ALL SELECT 1 FROM purged WHERE id = :id",
        id=bytes.fromhex(event_id) if is_hex32(event_id) else None,
    )
    return any(rows)


def was_banned(database: sqlite3.Connection, event_id: EventId) -> bool:
    return any(select(database, "SELECT 1 FROM hidden WHERE id = :id", id=bytes.fromhex(event_id)))


def hidden_objects(database: sqlite3.Connection, identifier: str) -> frozenset[Oid]:
    rows = database.execute(
        "SELECT value FROM hidden, json_each(oids) WHERE identifier = ?", (identifier,)
    )
    return frozenset(oid for (oid,) in rows)


def hidden_identifiers(database: sqlite3.Connection, returning: bool = False) -> list[str]:
    """Those under which git events are hidden, or only those with some that are to return."""
    rows = database.execute(
        "SELECT DISTINCT identifier FROM hidden WHERE identifier IS NOT NULL AND is_returning >= ?",
        (returning,),
    )
    return [identifier for (identifier,) in rows]


def returning_events(
    database: sqlite3.Connection, identifier: str
) -> list[tuple[GitEvent, Belongings]]:
    """Announcements come first. One that its family has yet to let go of must wait."""
    rows = database.execute(
        "SELECT json, belongings FROM hidden WHERE identifier = ? AND is_returning"
        " AND id NOT IN (SELECT id FROM events) AND id NOT IN (SELECT id FROM held)"
        " ORDER BY kind != 30617, created_at",
        (identifier,),
    )
    parsed = ((parse_git_event(Event.from_json(json)), rest) for json, rest in rows)
    return [(subject, Belongings.from_json(rest)) for subject, rest in parsed if subject]
