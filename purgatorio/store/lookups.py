"""What sync and `mirror` look up, to learn what they need not fetch and what to ask about."""

import json
import sqlite3
from collections.abc import Collection
from typing import NamedTuple

from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId, is_hex32

ROOT_KINDS = (kinds.PATCH, kinds.PULL_REQUEST, kinds.ISSUE)

_GIVEN = "(SELECT value FROM json_each(?))"


class Root(NamedTuple):
    repository: str
    id: EventId


def held_events(database: sqlite3.Connection, ids: Collection[EventId]) -> list[Event]:
    rows = database.execute(f"SELECT json FROM held WHERE id IN {_GIVEN}", [json.dumps(list(ids))])
    return [Event.from_json(text) for (text,) in rows]


def served_events(database: sqlite3.Connection, ids: Collection[EventId]) -> list[Event]:
    sql = "SELECT json FROM events WHERE id = ?"
    keys = map(bytes.fromhex, filter(is_hex32, ids))
    return [Event.from_json(text) for key in keys for (text,) in database.execute(sql, [key])]


def roots(database: sqlite3.Connection, coordinates: Collection[str]) -> list[Root]:
    rows = database.execute(
        "SELECT tags.value, lower(hex(id)) FROM tags CROSS JOIN events USING (seq)"
        f" WHERE name = 'a' AND tags.value IN {_GIVEN} AND kind IN {ROOT_KINDS}",
        [json.dumps(list(coordinates))],
    )
    return list(map(Root._make, rows))
