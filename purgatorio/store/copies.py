"""Copying the database, and telling how a copy stands to its original."""

import sqlite3
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from msgspec import Struct

from purgatorio.nostr.event import EventId
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.store.audit import damage_to
from purgatorio.store.database import open_as_it_is
from purgatorio.store.reads import select


class Milestone(Struct, frozen=True):
    """Which database this is, and how far it has got."""

    identity: str
    """The same in a database and in its copies."""
    uptime: float
    last_served: EventId | None
    held: frozenset[EventId]


def copy_database(source: Path, target: Path) -> list[str]:
    """Copy it as of one moment. Return the damage that SQLite finds in the copy.

    It keeps its format, since a backup is also the way back from an upgrade.
    """
    with closing(open_as_it_is(source)[0]) as original, closing(sqlite3.connect(target)) as copy:
        original.backup(copy)
        return damage_to(copy)


def mark_dirty(copy: Path, repos: Iterable[RepoAddress]) -> None:
    """Every format has this table."""
    rows = ((repo.owner, repo.identifier, repo.contributor) for repo in repos)
    with closing(sqlite3.connect(copy)) as database, database:
        database.executemany("REPLACE INTO dirty VALUES (?, ?, ?)", rows)


def progress(database: sqlite3.Connection) -> Milestone:
    (server,) = select(database, "SELECT identity, uptime FROM server")
    newest = select(database, "SELECT id FROM served ORDER BY seq DESC LIMIT 1")
    return Milestone(
        identity=server["identity"],
        uptime=server["uptime"],
        last_served=next((row["id"].hex() for row in newest), None),
        held=frozenset(row["id"].hex() for row in select(database, "SELECT id FROM held")),
    )
