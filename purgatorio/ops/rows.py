"""Checking each stored event against its signature, and its row against the event."""

import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from purgatorio.errors import Refused
from purgatorio.git.directory import DataDirectory
from purgatorio.nostr.event import Event
from purgatorio.store.schema import open_for_writing
from purgatorio.store.served import columns_of, tag_rows

_COLUMNS = "id, pubkey, kind, created_at, coordinate, expiration"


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
        return [text for (text,) in database.execute("PRAGMA integrity_check(10)") if text != "ok"]
    except sqlite3.DatabaseError as error:
        return [str(error)]


def check_rows(database: sqlite3.Connection) -> tuple[int, list[BadRow]]:
    """Return how many events there are, and the bad rows, all as of one moment."""
    database.text_factory = lambda raw: raw.decode(errors="replace")
    database.execute("BEGIN")
    try:
        (count,) = database.execute(
            "SELECT (SELECT count(*) FROM events) + (SELECT count(*) FROM held)"
        ).fetchone()
        return count, [*_served(database), *_kept(database, "held"), *_kept(database, "history")]
    finally:
        database.execute("ROLLBACK")


def mend_rows(data: DataDirectory, rows: Iterable[BadRow]) -> None:
    """Index genuine events afresh, and move the others to a file. The caller holds the lock."""
    database = open_for_writing(data.database)
    try:
        database.execute("BEGIN")
        # Forgeries go first, since one may have taken the place of a genuine event.
        for row in sorted(rows, key=lambda row: row.is_genuine):
            if row.table in ("events", "tags"):
                database.execute("DELETE FROM tags WHERE seq = ?", (row.rowid,))
            mended = row.is_genuine and row.event and _reindex(database, row.rowid, row.event)
            if not mended and row.table != "tags":
                _put_aside(data, database, row)
        database.execute("COMMIT")
    finally:
        database.close()


def _served(database: sqlite3.Connection) -> Iterator[BadRow]:
    strays = "SELECT DISTINCT seq FROM tags WHERE seq NOT IN (SELECT seq FROM events)"
    for (seq,) in database.execute(strays):
        yield BadRow("tags", seq, f"row {seq}", "tags are indexed for an event that is not there")
    tags = database.execute(
        "SELECT name, value, tags.created_at, seq FROM events LEFT JOIN tags USING (seq)"
        " ORDER BY seq"
    )
    events = database.execute(f"SELECT seq, json, {_COLUMNS} FROM events ORDER BY seq")
    for (seq, text, *columns), (_, own) in zip(events, groupby(tags, lambda t: t[3]), strict=True):
        name = columns[0].hex() if isinstance(columns[0], bytes) else str(columns[0])
        event, problem = _read(text)
        if event is None or problem:
            yield BadRow("events", seq, name, problem, event)
        elif tuple(columns) != columns_of(event):
            yield BadRow("events", seq, event.id, "its columns differ from it", event, True)
        elif {tag for tag in own if tag[0] is not None} != set(tag_rows(event, seq)):
            yield BadRow("events", seq, event.id, "its indexed tags differ from it", event, True)


def _kept(database: sqlite3.Connection, table: str) -> Iterator[BadRow]:
    for rowid, event_id, text in database.execute(f"SELECT rowid, id, json FROM {table}"):
        event, problem = _read(text)
        if event is None or problem or event.id != event_id:
            problem = problem or "the row holds another event"
            yield BadRow(table, rowid, str(event_id), problem, event)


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
    update = f"UPDATE OR IGNORE events SET ({_COLUMNS}) = (?, ?, ?, ?, ?, ?) WHERE seq = ?"
    if not database.execute(update, (*columns_of(event), seq)).rowcount:
        return False
    database.executemany("INSERT INTO tags VALUES (?, ?, ?, ?)", tag_rows(event, seq))
    return True


def _put_aside(data: DataDirectory, database: sqlite3.Connection, row: BadRow) -> None:
    delete = f"DELETE FROM {row.table} WHERE rowid = ? RETURNING CAST(json AS BLOB)"
    aside = data.damaged / "events.jsonl"
    aside.parent.mkdir(exist_ok=True)
    with aside.open("ab") as file:
        file.writelines(text + b"\n" for (text,) in database.execute(delete, (row.rowid,)))
