"""Checking each stored event against its signature, and its row against the event."""

import heapq
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from msgspec import Struct

from purgatorio.errors import Refused
from purgatorio.nostr.event import Event
from purgatorio.store.database import open_for_writing
from purgatorio.store.events import SERVED, columns_of, tag_rows
from purgatorio.store.reads import one_moment, select

_TAG_COLUMNS = ("name", "value", "created_at", "seq")
"""In the order of `tag_rows`."""


class BadRow(Struct, frozen=True):
    seq: int
    id: str
    problem: str
    event: Event | None = None
    """What the row's JSON says, if it can be read."""
    is_genuine: bool = False
    """The event is sound, and only what indexes it is wrong."""


def damage_to(database: sqlite3.Connection) -> list[str]:
    """SQLite's own findings about the file."""
    try:
        rows = select(database, "PRAGMA integrity_check(10)")
        return [row["integrity_check"] for row in rows if row["integrity_check"] != "ok"]
    except sqlite3.DatabaseError as error:
        return [str(error)]


def check_rows(database: sqlite3.Connection) -> tuple[int, list[BadRow]]:
    """Return how many events there are, and the bad rows, all as of one moment."""
    database.text_factory = lambda raw: raw.decode(errors="replace")
    with one_moment(database):
        counted = "SELECT (SELECT count(*) FROM served) + (SELECT count(*) FROM stays) AS events"
        (count,) = select(database, counted)
        return count["events"], list(_bad_rows(database))


def rows_serving(
    database: sqlite3.Connection, events: Iterable[Event], problem: str
) -> list[BadRow]:
    """The rows of well-signed events that should not be served all the same."""
    seq_of = "SELECT seq FROM events WHERE id = :id"
    return [
        BadRow(row["seq"], event.id, problem, event)
        for event in events
        for row in select(database, seq_of, id=bytes.fromhex(event.id))
    ]


def mend_rows(path: Path, rows: list[BadRow], aside: Path) -> None:
    """Index genuine events afresh, and move the others to `aside`. The caller holds the lock."""
    with closing(open_for_writing(path)) as database:
        database.execute("BEGIN")
        of_these = "seq IN (SELECT value FROM json_each(?))"
        database.execute(f"DELETE FROM tags WHERE {of_these}", [str([row.seq for row in rows])])
        # Forgeries go first, since one may have taken the place of a genuine event.
        for row in sorted(rows, key=lambda row: row.is_genuine):
            if not (row.is_genuine and row.event and _reindex(database, row.seq, row.event)):
                _put_aside(database, row, aside)
        database.execute("COMMIT")


def _bad_rows(database: sqlite3.Connection) -> Iterator[BadRow]:
    """Events and tags are read side by side, since no index finds one event's tags."""
    indexed = select(database, f"SELECT {', '.join(_TAG_COLUMNS)} FROM tags ORDER BY seq")
    rows = select(database, "SELECT * FROM stored ORDER BY seq")
    by_seq = itemgetter("seq")
    for seq, group in groupby(heapq.merge(rows, indexed, key=by_seq), by_seq):
        row, *tags = group
        if len(row) == len(_TAG_COLUMNS):
            yield BadRow(seq, f"row {seq}", "tags are indexed for an event that is not there")
            continue
        event, problem = _read(row["json"])
        if event is None or problem:
            yield BadRow(seq, _id_in(row), problem, event)
        elif any(row[column] != value for column, value in columns_of(event).items()):
            yield BadRow(seq, event.id, "its columns differ from it", event, True)
        elif (tags or row["stage"] == "served") and {*map(tuple, tags)} != {*tag_rows(event, seq)}:
            yield BadRow(seq, event.id, "its indexed tags differ from it", event, True)


def _id_in(row: sqlite3.Row) -> str:
    return row["id"].hex() if isinstance(row["id"], bytes) else str(row["id"])


def _read(text: Any) -> tuple[Event | None, str]:
    event = None
    try:
        event = Event.from_json(text if isinstance(text, bytes) else str(text))
        event.verify()
    except Refused as refusal:
        return event, str(refusal).removeprefix("invalid: ")
    return event, ""


def _reindex(database: sqlite3.Connection, seq: int, event: Event) -> bool:
    """Fails if another row has this event, or another version of it."""
    columns = columns_of(event)
    assignments = ", ".join(f"{column} = :{column}" for column in columns)
    rival = "SELECT 1 FROM served WHERE coordinate = :coordinate AND seq != :seq"
    update = (
        f"UPDATE OR IGNORE events SET {assignments}"
        f" WHERE seq = :seq AND NOT ({SERVED} AND EXISTS ({rival}))"
    )
    if not database.execute(update, columns | {"seq": seq}).rowcount:
        return False
    insert = f"INSERT INTO tags ({', '.join(_TAG_COLUMNS)}) VALUES (?, ?, ?, ?)"
    database.executemany(insert, tag_rows(event, seq))
    return True


def _put_aside(database: sqlite3.Connection, row: BadRow, aside: Path) -> None:
    execute = database.execute
    execute("DELETE FROM history WHERE id = (SELECT id FROM events WHERE seq = ?)", [row.seq])
    for table in ("events", "stays"):
        execute(f"DELETE FROM {table} WHERE seq = ?", [row.seq])
    bodies = execute("DELETE FROM bodies WHERE seq = ? RETURNING CAST(json AS BLOB)", [row.seq])
    aside.parent.mkdir(exist_ok=True)
    with aside.open("ab") as file:
        file.writelines(json + b"\n" for (json,) in bodies)
