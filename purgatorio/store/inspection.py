"""Single facts that operators' commands look up."""

import sqlite3

from purgatorio.nip34.address import RepoAddress
from purgatorio.nostr.event import Event, EventId
from purgatorio.store.reads import address, select


def find_event(database: sqlite3.Connection, event_id: EventId) -> Event | None:
    """The event, whether it is served, held or a former state."""
    rows = select(
        database,
        "SELECT json FROM events WHERE id = :raw"
        " UNION SELECT json FROM held WHERE id = :raw"
        " UNION SELECT json FROM history WHERE id = :id",
        id=event_id,
        raw=bytes.fromhex(event_id),
    )
    return next((Event.from_json(row["json"]) for row in rows), None)


def ids_starting_with(database: sqlite3.Connection, digits: str, limit: int) -> list[EventId]:
    """Among the events that are served, held, departed or former states."""
    low, high = digits.ljust(64, "0"), digits.ljust(64, "f")
    rows = select(
        database,
        "SELECT lower(hex(id)) AS id FROM events WHERE events.id BETWEEN :raw_low AND :raw_high"
        " UNION SELECT lower(hex(id)) FROM held WHERE held.id BETWEEN :raw_low AND :raw_high"
        " UNION SELECT id FROM departed WHERE id BETWEEN :low AND :high"
        " UNION SELECT id FROM history WHERE id BETWEEN :low AND :high"
        " LIMIT :limit",
        low=low,
        high=high,
        raw_low=bytes.fromhex(low),
        raw_high=bytes.fromhex(high),
        limit=limit,
    )
    return [row["id"] for row in rows]


def dirty_repositories(database: sqlite3.Connection) -> frozenset[RepoAddress]:
    return frozenset(map(address, select(database, "SELECT * FROM dirty")))
