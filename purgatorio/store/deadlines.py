"""What falls due, and when. A stay ends in running time, an `expiration` in Unix time."""

import sqlite3

from msgspec import Struct

from purgatorio.nostr.event import EventId
from purgatorio.store.changes import Hidden
from purgatorio.store.events import IN_FAMILY
from purgatorio.store.feed import DropReason
from purgatorio.store.reads import select

# Each row has `expires` or `expiration`. What a family has yet to take note of is overdue.
_DEADLINES = f"""(
    SELECT identifier, lower(hex(id)) AS id, expires, NULL AS expiration, NULL AS hidden
        FROM held WHERE identifier IS NOT NULL
    UNION ALL SELECT identifier, lower(hex(id)), NULL, expiration, NULL
        FROM events INDEXED BY git_events_by_expiration
        WHERE identifier IS NOT NULL AND expiration IS NOT NULL AND {IN_FAMILY}
    UNION ALL SELECT identifier, lower(hex(id)), NULL, 0, hidden
        FROM events INDEXED BY unsettled_events WHERE unsettled
    UNION ALL SELECT identifier, id, expires, NULL, NULL FROM pull_refs INDEXED BY placeholders
        WHERE expires IS NOT NULL
    UNION ALL SELECT identifier, id, 0, NULL, NULL FROM pull_refs INDEXED BY unsettled_pull_refs
        WHERE unsettled
)"""


class Deadline(Struct, frozen=True):
    """The earliest of each sort under one identifier."""

    identifier: str
    expires: float | None
    expiration: int | None

    @property
    def is_unfinished_work(self) -> bool:
        """Something is unsettled, as opposed to falling due with time."""
        return 0 in (self.expires, self.expiration)


class Due(Struct, frozen=True):
    ids: tuple[EventId, ...]
    taken: dict[EventId, DropReason]
    """Those of `ids` that have been taken out of view, or whose expiration has come."""
    has_returning: bool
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
    over = f"SELECT id, hidden, expiration <= :wall AS gone {own} AND (expires <= :now OR gone)"
    rows = list(select(database, over, **moment))
    (following,) = select(
        database,
        "SELECT min(iif(expires > :now, expires, NULL)) AS expires,"
        f" min(iif(expiration > :wall, expiration, NULL)) AS expiration {own}",
        **moment,
    )
    leaving = [row for row in rows if row["hidden"] != Hidden.RETURNING]
    return Due(
        tuple(dict.fromkeys(row["id"] for row in leaving)),
        {row["id"]: DropReason(row["hidden"] or "expired") for row in leaving if row["gone"]},
        len(leaving) < len(rows),
        Deadline(identifier, **following),
    )
