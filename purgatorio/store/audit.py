"""Checking each stored event against its signature, and its row against the event."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from purgatorio.errors import Refused
from purgatorio.nostr.event import Event
from purgatorio.store.bans import was_banned
from purgatorio.store.database import open_for_writing
from purgatorio.store.erasures import is_erased
from purgatorio.store.reads import one_moment, select
from purgatorio.store.served import ERASED, columns_of, tag_rows

_TAG_COLUMNS = ("name", "value", "created_at", "seq")
"""In the order of `tag_rows`."""


@dataclass(frozen=True, slots=True)
class BadRow:
    table: str
    rowid: int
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
        (count,) = select(
            database, "SELECT (SELECT count(*) FROM events) + (SELECT count(*) FROM held) AS events"
        )
        bad = [*_served(database), *_kept(database, "held"), *_kept(database, "history")]
    return count["events"], bad


def rows_serving(
    database: sqlite3.Connection, events: Iterable[Event], problem: str
) -> list[BadRow]:
    """The rows of well-signed events that should not be served all the same."""
    seq_of = "SELECT seq FROM events WHERE id = :id"
    return [
        BadRow("events", row["seq"], event.id, problem, event)
        for event in events
        for row in select(database, seq_of, id=bytes.fromhex(event.id))
    ]


def mend_rows(path: Path, rows: Iterable[BadRow], aside: Path) -> None:
    """Index genuine events afresh, and move the others to `aside`. The caller holds the lock."""
    with closing(open_for_writing(path)) as database:
        database.execute("BEGIN")
        # Forgeries go first, since one may have taken the place of a genuine event.
        for row in sorted(rows, key=lambda row: row.is_genuine):
            if row.table in ("events", "tags"):
                database.execute("DELETE FROM tags WHERE seq = ?", (row.rowid,))
            mended = row.is_genuine and row.event and _reindex(database, row.rowid, row.event)
            if not mended and row.table != "tags":
                _put_aside(database, row, aside)
        database.execute("COMMIT")


def _served(database: sqlite3.Connection) -> Iterator[BadRow]:
    strays = "SELECT DISTINCT seq FROM tags WHERE seq NOT IN (SELECT seq FROM events)"
    for stray in select(database, strays):
        seq = stray["seq"]
        yield BadRow("tags", seq, f"row {seq}", "tags are indexed for an event that is not there")
    tags = select(
        database,
        "SELECT name, value, tags.created_at, seq FROM events LEFT JOIN tags USING (seq)"
        " ORDER BY seq",
    )
    rows = select(database, "SELECT * FROM events ORDER BY seq")
    tag_columns = itemgetter(*_TAG_COLUMNS)
    for row, (seq, own) in zip(rows, groupby(tags, itemgetter("seq")), strict=True):
        event, problem = _read(row["json"])
        if event is None or problem:
            yield BadRow("events", seq, _id_in(row), problem, event)
        elif not _columns_agree(database, row, event):
            yield BadRow("events", seq, event.id, "its columns differ from it", event, True)
        elif {tag_columns(t) for t in own if t["name"] is not None} != set(tag_rows(event, seq)):
            yield BadRow("events", seq, event.id, "its indexed tags differ from it", event, True)


def _kept(database: sqlite3.Connection, table: str) -> Iterator[BadRow]:
    for row in select(database, f"SELECT rowid AS number, id, json FROM {table}"):
        event, problem = _read(row["json"])
        if event is None or problem or event.id != _id_in(row):
            problem = problem or "the row holds another event"
            yield BadRow(table, row["number"], _id_in(row), problem, event)


def _id_in(row: sqlite3.Row) -> str:
    return row["id"].hex() if isinstance(row["id"], bytes) else str(row["id"])


def _columns_agree(database: sqlite3.Connection, row: sqlite3.Row, event: Event) -> bool:
    expected = columns_of(event)
    if row["expiration"] == ERASED and (
        is_erased(database, event) or was_banned(database, event.id)
    ):
        del expected["expiration"]
    return all(row[column] == value for column, value in expected.items())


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
    update = f"UPDATE OR IGNORE events SET {assignments} WHERE seq = :seq"
    if not database.execute(update, columns | {"seq": seq}).rowcount:
        return False
    insert = f"INSERT INTO tags ({', '.join(_TAG_COLUMNS)}) VALUES (?, ?, ?, ?)"
    database.executemany(insert, tag_rows(event, seq))
    return True


def _put_aside(database: sqlite3.Connection, row: BadRow, aside: Path) -> None:
    delete = f"DELETE FROM {row.table} WHERE rowid = :rowid RETURNING CAST(json AS BLOB) AS json"
    aside.parent.mkdir(exist_ok=True)
    with aside.open("ab") as file:
        file.writelines(gone["json"] + b"\n" for gone in select(database, delete, rowid=row.rowid))
