"""Which held events are a team's own, however many of strangers' are held beside them."""

import json
import sqlite3
from collections.abc import Collection

from purgatorio.nostr import kinds
from purgatorio.nostr.event import EventId, Pubkey
from purgatorio.store.reads import select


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
