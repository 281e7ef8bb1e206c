"""Single facts that operators' commands look up."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import suppress

from purgatorio.errors import Refused
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId, Pubkey, is_hex32
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.announcement import Announcement, Hosting
from purgatorio.nostr.nip34.bans import key_target
from purgatorio.store.reads import address, select

_KEPT = ("events", "held", "hidden")


def find_event(database: sqlite3.Connection, name: str) -> Event | None:
    """By id or coordinate, whether it is served, held or hidden; by id, also a former state."""
    own = "id = :raw" if is_hex32(name) else "coordinate = :name"
    rows = select(
        database,
        " UNION ALL ".join(f"SELECT json FROM {table} WHERE {own}" for table in _KEPT)
        + " UNION ALL SELECT json FROM history WHERE id = :name",
        name=name,
        raw=bytes.fromhex(name) if is_hex32(name) else None,
    )
    return next((Event.from_json(row["json"]) for row in rows), None)


def knows_event(database: sqlite3.Connection, event_id: EventId) -> bool:
    named = (
        "SELECT 1 FROM bans WHERE target = :id UNION ALL SELECT 1 FROM purged WHERE id = :raw"
        " UNION ALL SELECT 1 FROM replaced WHERE id = :raw"
        " UNION ALL SELECT 1 FROM departed WHERE id = :id AND json IS NOT NULL"
    )
    rows = select(database, named, id=event_id, raw=bytes.fromhex(event_id))
    return any(rows) or find_event(database, event_id) is not None


def knows_key(database: sqlite3.Connection, key: Pubkey) -> bool:
    own = (f"SELECT 1 FROM {table} WHERE pubkey = :raw" for table in _KEPT)
    anywhere = " UNION ALL ".join([*own, "SELECT 1 FROM bans WHERE target = :target"])
    return any(select(database, anywhere, raw=bytes.fromhex(key), target=key_target(key)))


def knows_repository(database: sqlite3.Connection, repo: RepoAddress) -> bool:
    banned = select(database, "SELECT 1 FROM bans WHERE target = :name", name=repo.coordinate)
    return any(banned) or find_event(database, repo.coordinate) is not None


def private_announcements(database: sqlite3.Connection) -> list[Announcement]:
    """Those that are served, or hidden and not replaced since."""
    likely = f"""kind = {kinds.ANNOUNCEMENT}
        AND (instr(CAST(json AS TEXT), '["private"') OR instr(CAST(json AS TEXT), '["buzz-'))"""
    rows = select(
        database,
        f"SELECT json FROM events WHERE {likely} UNION SELECT json FROM hidden WHERE {likely}"
        " AND NOT EXISTS (SELECT 1 FROM events WHERE coordinate = hidden.coordinate)"
        " AND coordinate NOT IN (SELECT coordinate FROM held WHERE coordinate IS NOT NULL)",
    )
    return [one for one in _announcements(rows) if one.is_private]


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


def announcements_not_listing(
    database: sqlite3.Connection, domains: tuple[str, ...]
) -> list[Announcement]:
    """Of the served repositories that are here because they listed this server."""
    rows = select(
        database,
        "SELECT events.json FROM repositories CROSS JOIN events"
        f" ON coordinate = '{kinds.ANNOUNCEMENT}:' || owner || ':' || repositories.identifier"
        f" WHERE hosting = '{Hosting.LISTED}'"
        " AND NOT EXISTS (SELECT 1 FROM json_each(:domains) AS our"
        " WHERE instr(CAST(events.json AS TEXT), '://' || our.value || '/npub1'))",
        domains=json.dumps(domains),
    )
    return [one for one in _announcements(rows) if not one.lists(*domains)]


def _announcements(rows: Iterable[sqlite3.Row]) -> Iterator[Announcement]:
    for row in rows:
        with suppress(Refused):  # A damaged row is for `verify`, and must not stop a start.
            yield Announcement.parse(Event.from_json(row["json"]))
