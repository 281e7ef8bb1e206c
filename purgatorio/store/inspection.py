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
from purgatorio.store.changes import Hidden
from purgatorio.store.events import event_in
from purgatorio.store.reads import address, select


def find_event(database: sqlite3.Connection, name: str) -> Event | None:
    """By id, whatever has become of it; or the latest at a coordinate, even if it is hidden."""
    if is_hex32(name):
        rows = select(database, "SELECT * FROM stored WHERE id = :id", id=bytes.fromhex(name))
    else:
        rows = select(
            database,
            "SELECT * FROM stored WHERE coordinate = :name AND stage IN ('served', 'held')"
            " ORDER BY hidden IS NOT NULL, stage != 'served', created_at DESC",
            name=name,
        )
    return next(map(event_in, rows), None)


def why_hidden(database: sqlite3.Connection, event_id: EventId) -> Hidden | None:
    """A purged event counts as banned."""
    rows = select(
        database,
        "SELECT hidden FROM events WHERE id = :id AND hidden != 'returning'"
        " UNION ALL SELECT 'banned' FROM purged WHERE id = :id",
        id=bytes.fromhex(event_id) if is_hex32(event_id) else None,
    )
    return next((Hidden(row["hidden"]) for row in rows), None)


def knows_event(database: sqlite3.Connection, event_id: EventId) -> bool:
    named = (
        "SELECT 1 FROM bans WHERE target = :id UNION ALL SELECT 1 FROM purged WHERE id = :raw"
        " UNION ALL SELECT 1 FROM events WHERE id = :raw"
        " UNION ALL SELECT 1 FROM history WHERE id = :raw"
    )
    return any(select(database, named, id=event_id, raw=bytes.fromhex(event_id)))


def knows_key(database: sqlite3.Connection, key: Pubkey) -> bool:
    named = (
        "SELECT 1 FROM events WHERE pubkey = :raw"
        " UNION ALL SELECT 1 FROM bans WHERE target = :target"
    )
    return any(select(database, named, raw=bytes.fromhex(key), target=key_target(key)))


def knows_repository(database: sqlite3.Connection, repo: RepoAddress) -> bool:
    banned = select(database, "SELECT 1 FROM bans WHERE target = :name", name=repo.coordinate)
    return any(banned) or find_event(database, repo.coordinate) is not None


def ids_starting_with(database: sqlite3.Connection, digits: str, limit: int) -> list[EventId]:
    """Among the events that are stored, or whose refusal is remembered."""
    low, high = digits.ljust(64, "0"), digits.ljust(64, "f")
    rows = select(
        database,
        "SELECT lower(hex(id)) AS id FROM events WHERE events.id BETWEEN :raw_low AND :raw_high"
        " UNION SELECT id FROM departed WHERE id BETWEEN :low AND :high LIMIT :limit",
        low=low,
        high=high,
        raw_low=bytes.fromhex(low),
        raw_high=bytes.fromhex(high),
        limit=limit,
    )
    return [row["id"] for row in rows]


def private_announcements(database: sqlite3.Connection) -> list[Announcement]:
    """Those that are served."""
    rows = select(
        database,
        f"""SELECT json FROM served WHERE kind = {kinds.ANNOUNCEMENT}
        AND (instr(CAST(json AS TEXT), '["private"') OR instr(CAST(json AS TEXT), '["buzz-'))""",
    )
    return [one for one in _announcements(rows) if one.is_private]


def dirty_repositories(database: sqlite3.Connection) -> frozenset[RepoAddress]:
    return frozenset(map(address, select(database, "SELECT * FROM dirty")))


def announcements_not_listing(
    database: sqlite3.Connection, domains: tuple[str, ...]
) -> list[Announcement]:
    """Of the served repositories that are here because they listed this server."""
    rows = select(
        database,
        "SELECT served.json FROM repositories CROSS JOIN served"
        f" ON coordinate = '{kinds.ANNOUNCEMENT}:' || owner || ':' || repositories.identifier"
        f" WHERE hosting = '{Hosting.LISTED}'"
        " AND NOT EXISTS (SELECT 1 FROM json_each(:domains) AS our"
        " WHERE instr(CAST(served.json AS TEXT), '://' || our.value || '/npub1'))",
        domains=json.dumps(domains),
    )
    return [one for one in _announcements(rows) if not one.lists(*domains)]


def _announcements(rows: Iterable[sqlite3.Row]) -> Iterator[Announcement]:
    for row in rows:
        with suppress(Refused):  # A damaged row is for `verify`, and must not stop a start.
            yield Announcement.parse(Event.from_json(row["json"]))
