"""The rows of one event. Its body is stored once, and two small columns say what became of it.

`stage` is how far it has got. `hidden` is why it is out of view all the same, if it is. A git
event is `unsettled` from when it is hidden, or may return, until its family has followed.
"""

import logging
import sqlite3
from enum import StrEnum

from purgatorio.errors import Refused
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event
from purgatorio.nostr.nip34.git_event import identifier_of
from purgatorio.store.connection import WriteConnection

log = logging.getLogger("purgatorio.store")

SERVED = "stage = 'served' AND hidden IS NULL"
IN_FAMILY = (
    "stage IN ('served', 'held') AND (hidden IS NULL OR unsettled AND hidden != 'returning')"
)

_NEW_EVENTS = (
    "INSERT OR FAIL INTO events (seq, id, pubkey, kind, created_at, coordinate, expiration,"
    " identifier, bytes, stage, home) VALUES {}"
)
_HIDING = (
    "UPDATE OR FAIL events SET hidden = column2, since = column3, unsettled = column4"
    " FROM (VALUES {}) WHERE seq = column1"
)
_USUAL_TAGS = 64
_BYTES_PER_TAG = 512


class Stage(StrEnum):
    HELD = "held"
    SERVED = "served"
    REPLACED = "replaced"
    """Kept while the feed or a repository's history names it."""
    EXPIRED = "expired"
    """Kept for `retry`."""


def find_row(database: WriteConnection, event_id: str) -> sqlite3.Row | None:
    """Without its body."""
    if event_id in database.absent:
        return None
    rows = database.execute("SELECT * FROM events WHERE id = ?", (bytes.fromhex(event_id),))
    rows.row_factory = sqlite3.Row
    row: sqlite3.Row | None = rows.fetchone()
    return row


def is_live(row: sqlite3.Row) -> bool:
    return row["stage"] in ("served", "held")


def is_in_family(row: sqlite3.Row) -> bool:
    is_there = row["hidden"] is None or (row["unsettled"] and row["hidden"] != "returning")
    return row["identifier"] is not None and is_live(row) and bool(is_there)


def event_in(row: sqlite3.Row) -> Event:
    """A damaged body is for `verify`, and must stop nothing. The columns stand in for it."""
    try:
        return Event.from_json(row["json"])
    except (Refused, TypeError) as error:
        log.error("the event in row %d is damaged; run `purgatorio verify`: %s", row["seq"], error)
    tags = (("d", row["coordinate"].split(":", 2)[2]),) if row["coordinate"] else ()
    return Event(row["id"].hex(), row["pubkey"].hex(), row["created_at"], row["kind"], tags, "", "")


def add(database: WriteConnection, event: Event, stage: Stage, home: str | None) -> int:
    """Return its `seq`."""
    seq, json = database.next_seq("events"), event.to_json()
    database.defer(
        "events", _NEW_EVENTS, (seq, *columns_of(event).values(), len(json), stage, home)
    )
    database.defer("bodies", "INSERT OR FAIL INTO bodies VALUES {}", (seq, json))
    database.absent.discard(event.id)
    return seq


def update(database: sqlite3.Connection, seq: int, **columns: object) -> None:
    assignments = ", ".join(f"{column} = ?" for column in columns)
    database.execute(f"UPDATE events SET {assignments} WHERE seq = ?", (*columns.values(), seq))


def set_hidden(
    database: WriteConnection,
    seq: int,
    why: str | None,
    since: float | None = None,
    unsettled: bool = False,
) -> None:
    database.defer("events", _HIDING, (seq, why, since, unsettled))


def index_tags(database: WriteConnection, event: Event, seq: int) -> None:
    database.defer("tags", "INSERT OR IGNORE INTO tags VALUES {}", *tag_rows(event, seq))


def erase(database: sqlite3.Connection, event: Event, seq: int) -> None:
    if event.sig:
        own = "(name, value, created_at, seq) = (?, ?, ?, ?)"
        database.executemany(f"DELETE FROM tags WHERE {own}", tag_rows(event, seq))
    else:  # Its body is damaged, so its tags have to be searched for.
        database.execute("DELETE FROM tags WHERE seq = ?", (seq,))
    database.execute("DELETE FROM bodies WHERE seq = ?", (seq,))
    database.execute("DELETE FROM events WHERE seq = ?", (seq,))
    if event.kind in kinds.GIT:
        database.execute("DELETE FROM stays WHERE seq = ?", (seq,))


def columns_of(event: Event) -> dict[str, object]:
    return {
        "id": bytes.fromhex(event.id),
        "pubkey": bytes.fromhex(event.pubkey),
        "kind": event.kind,
        "created_at": event.created_at,
        "coordinate": event.coordinate,
        "expiration": event.expiration,
        "identifier": identifier_of(event),
    }


def tag_rows(event: Event, seq: int) -> list[tuple[object, ...]]:
    return [(name, value, event.created_at, seq) for name, value in event.indexed_tags]


def weight_of(event: Event) -> int:
    """What a held event counts for. Thousands of tags take far more memory than their text."""
    return len(event.to_json()) + _BYTES_PER_TAG * max(0, len(event.tags) - _USUAL_TAGS)
