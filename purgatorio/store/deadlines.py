"""What falls due, and when. A stay ends in running time, an `expiration` in Unix time."""

import sqlite3
from dataclasses import dataclass

from purgatorio.nostr.event import EventId
from purgatorio.store.bans import was_banned
from purgatorio.store.reads import select

# Each row has `expires` or `expiration`. An unsettled ref is overdue, like a deleted event.
_DEADLINES = """(
    SELECT identifier, lower(hex(id)) AS id, expires, expiration FROM held
        WHERE identifier IS NOT NULL
    UNION ALL SELECT identifier, lower(hex(id)), NULL, expiration
        FROM events INDEXED BY git_events_by_expiration
        WHERE identifier IS NOT NULL AND expiration IS NOT NULL
    UNION ALL SELECT identifier, id, expires, NULL FROM pull_refs INDEXED BY placeholders
        WHERE expires IS NOT NULL
    UNION ALL SELECT identifier, id, 0, NULL FROM pull_refs INDEXED BY unsettled_pull_refs
        WHERE unsettled
)"""


@dataclass(frozen=True, slots=True)
class Deadline:
    """The earliest of each sort under one identifier."""

    identifier: str
    expires: float | None
    expiration: int | None

    @property
    def is_unfinished_work(self) -> bool:
        """Something is deleted or unsettled, as opposed to falling due with time."""
        return 0 in (self.expires, self.expiration)


@dataclass(frozen=True, slots=True)
class Due:
    ids: tuple[EventId, ...]
    withdrawn: tuple[EventId, ...]
    """Those of `ids` that their authors have deleted, or whose expiration has come."""
    banned: frozenset[EventId]
    """Those of `withdrawn` that a ban has taken out."""
    next: Deadline


def earliest_deadlines(database: sqlite3.Connection) -> list[Deadline]:
    rows = select(
        database,
        "SELECT identifier, min(expires) AS expires, min(expiration) AS expiration"
        f" FROM {_DEADLINES} GROUP BY identifier",
    )
    return [Deadline(**row) for row in rows]


def due(database: sqlite3.Connection, identifier: str, now: float, wall: float) -> Due:
    moment = {"identifier": identifier, "now": now, "wall": wall}
    own = f"FROM {_DEADLINES} WHERE identifier = :identifier"
    over = f"SELECT id, expiration <= :wall AS gone {own} AND (expires <= :now OR gone)"
    rows = list(select(database, over, **moment))
    (following,) = select(
        database,
        "SELECT min(iif(expires > :now, expires, NULL)) AS expires,"
        f" min(iif(expiration > :wall, expiration, NULL)) AS expiration {own}",
        **moment,
    )
    return Due(
        tuple(dict.fromkeys(row["id"] for row in rows)),
        tuple(row["id"] for row in rows if row["gone"]),
        frozenset(row["id"] for row in rows if row["gone"] and was_banned(database, row["id"])),
        Deadline(identifier, **following),
    )
