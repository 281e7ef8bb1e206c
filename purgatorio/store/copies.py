"""Copying the database, and telling how a copy stands to its original."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from purgatorio.nostr.event import EventId
from purgatorio.store.audit import damage_to
from purgatorio.store.database import reading
from purgatorio.store.reads import select


@dataclass(frozen=True, slots=True)
class Milestone:
    """Which database this is, and how far it has got."""

    identity: str
    """The same in a database and in its copies."""
    uptime: float
    last_served: EventId | None
    held: frozenset[EventId]


def copy_database(source: Path, target: Path) -> list[str]:
    """Copy it as of one moment. Return the damage that SQLite finds in the copy."""
    with reading(source) as original, closing(sqlite3.connect(target)) as copy:
        original.backup(copy)
        return damage_to(copy)


def progress(database: sqlite3.Connection) -> Milestone:
    (server,) = select(database, "SELECT identity, uptime FROM server")
    newest = select(database, "SELECT id FROM served ORDER BY seq DESC LIMIT 1")
    return Milestone(
        identity=server["identity"],
        uptime=server["uptime"],
        last_served=next((row["id"].hex() for row in newest), None),
        held=frozenset(row["id"].hex() for row in select(database, "SELECT id FROM held")),
    )
