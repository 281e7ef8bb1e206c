"""What sync and `mirror` look up, to learn what they need not fetch and what to ask about."""

import json
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any

from purgatorio.errors import Refused
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId, Pubkey, is_hex32
from purgatorio.nostr.nip34.announcement import Hosting
from purgatorio.store.events import SERVED
from purgatorio.store.profiles import TAKING_PART
from purgatorio.store.reads import select

_IDS_AT_ONCE = 500


def held_events(database: sqlite3.Connection, ids: Collection[EventId]) -> list[Event]:
    return _events_in(database, "held", ids)


def served_events(database: sqlite3.Connection, ids: Collection[EventId]) -> list[Event]:
    return _events_in(database, "served", ids)


def served_at(database: sqlite3.Connection, coordinate: str) -> Event | None:
    rows = database.execute("SELECT json FROM served WHERE coordinate = ?", [coordinate])
    return next(iter(_readable(rows)), None)


def mirrored_among(
    database: sqlite3.Connection, identifiers: Collection[str]
) -> set[tuple[Pubkey, str]]:
    """The owner and identifier of each mirrored repository."""
    rows = database.execute(
        "SELECT owner, identifier FROM repositories"
        " WHERE identifier IN (SELECT value FROM json_each(?)) AND hosting = ?",
        (json.dumps(list(identifiers)), Hosting.MIRRORED),
    )
    return set(rows)


def authors(database: sqlite3.Connection) -> set[Pubkey]:
    rows = database.execute(f"SELECT DISTINCT lower(hex(pubkey)) FROM served WHERE {TAKING_PART}")
    return {key for (key,) in rows}


def is_author(database: sqlite3.Connection, key: Pubkey) -> bool:
    own = f"SELECT 1 FROM served WHERE pubkey = ? AND {TAKING_PART} LIMIT 1"
    return database.execute(own, [bytes.fromhex(key)]).fetchone() is not None


def writers_under(database: sqlite3.Connection, root: EventId) -> list[Pubkey]:
    """In the order in which they joined."""
    rows = database.execute(
        "SELECT lower(hex(pubkey)) FROM tags CROSS JOIN served USING (seq)"
        f" WHERE name IN ('e', 'E', 'q') AND value = ? AND {TAKING_PART}"
        " GROUP BY +pubkey ORDER BY min(seq)",
        [root],
    )
    return [key for (key,) in rows]


def _readable(rows: Iterable[tuple[bytes]]) -> list[Event]:
    events = []
    for (text,) in rows:
        with suppress(Refused):  # A damaged row is for `verify`.
            events.append(Event.from_json(text))
    return events


def events_with_sources(database: sqlite3.Connection, identifier: str) -> list[Event]:
    """An identifier's announcements, and the pull requests that are held under it."""
    rows = database.execute(
        f"SELECT json FROM served WHERE identifier = ?1 AND kind = {kinds.ANNOUNCEMENT}"
        f" UNION ALL SELECT json FROM held WHERE identifier = ?1 AND kind != {kinds.STATE}"
        " AND hidden IS NULL",
        [identifier],
    )
    return [Event.from_json(text) for (text,) in rows]


def _events_in(database: sqlite3.Connection, table: str, ids: Collection[EventId]) -> list[Event]:
    in_view = f"SELECT lower(hex(id)), json FROM {table} WHERE hidden IS NULL"
    texts = dict(_by_id(database, in_view, ids))
    return _readable((texts[one],) for one in ids if one in texts)


def served_among(database: sqlite3.Connection, ids: Collection[EventId]) -> set[EventId]:
    return _ids_among(database, SERVED, ids)


def stored_among(database: sqlite3.Connection, ids: Collection[EventId]) -> set[EventId]:
    """Whatever has become of them."""
    return _ids_among(database, "TRUE", ids)


def _ids_among(database: sqlite3.Connection, which: str, ids: Collection[EventId]) -> set[EventId]:
    rows = _by_id(database, f"SELECT lower(hex(id)) FROM events WHERE {which}", ids)
    return {one for (one,) in rows}


def _by_id(database: sqlite3.Connection, select: str, ids: Iterable[EventId]) -> Iterator[Any]:
    keys = [bytes.fromhex(one) for one in ids if is_hex32(one)]
    for start in range(0, len(keys), _IDS_AT_ONCE):
        some = keys[start : start + _IDS_AT_ONCE]
        marks = ", ".join("?" * len(some))
        yield from database.execute(f"{select} AND id IN ({marks})", some)


def cut_off(database: sqlite3.Connection, limit: int) -> list[EventId]:
    """The newest served events that were related once, and now refer to nothing that is served."""
    rows = database.execute(
        "SELECT lower(hex(id)) FROM served WHERE seq IN ("
        " SELECT seq FROM tags WHERE name IN ('a', 'A', 'e', 'E', 'q') GROUP BY seq HAVING NOT max("
        "  value IN (SELECT lower(hex(id)) FROM served)"
        "  OR EXISTS (SELECT 1 FROM served WHERE coordinate = value)))"
        f" AND +kind NOT IN {tuple(kinds.NEED_NO_RELATION | kinds.SITES)}"
        " ORDER BY created_at DESC LIMIT ?",
        [limit],
    )
    return [event_id for (event_id,) in rows]


def held_by(
    database: sqlite3.Connection, identifier: str, authors: Collection[Pubkey], limit: int
) -> list[EventId]:
    """Their states and announcements, the newest first."""
    rows = select(
        database,
        "SELECT id FROM held WHERE identifier = :identifier AND NOT dormant AND hidden IS NULL"
        f" AND kind IN {tuple(kinds.REPOSITORY)}"
        " AND lower(hex(pubkey)) IN (SELECT value FROM json_each(:authors))"
        " ORDER BY created_at DESC, id LIMIT :limit",
        identifier=identifier,
        authors=json.dumps(list(authors)),
        limit=limit,
    )
    return [row["id"].hex() for row in rows]
