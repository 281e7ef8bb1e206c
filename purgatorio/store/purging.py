"""Destroying rows for good."""

import sqlite3
from collections.abc import Collection

from purgatorio.errors import PurgatorioError
from purgatorio.nostr.event import Event
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.bans import Bans
from purgatorio.store.changes import Destroy, ForgetHistory
from purgatorio.store.reach import reach_of

_TRIES = 3
"""Each waits five seconds for readers."""

# A ban's target as `history` and `departed` spell it.
_NAMED = (
    "(:target IN (id, ':' || author) OR :target = {kind} || ':' || author || ':' || identifier)"
)
_FORMER = _NAMED.format(kind=30618)


def former_states(database: sqlite3.Connection, target: str) -> list[Event]:
    rows = database.execute(f"SELECT json FROM history WHERE {_FORMER}", {"target": target})
    return [Event.from_json(json) for (json,) in rows]


def destroy(database: sqlite3.Connection, change: Destroy) -> None:
    """Inside the caller's transaction, and after the ban has been carried out."""
    execute, target = database.execute, change.target
    for event_id in reach_of(database, Bans([target])):
        key = bytes.fromhex(event_id)
        execute("INSERT OR IGNORE INTO purged VALUES (?, ?)", (key, target))
        execute("DELETE FROM hidden WHERE id = ?", (key,))
        execute("DELETE FROM departed WHERE id = ?", (event_id,))
    execute(f"DELETE FROM history WHERE {_FORMER}", {"target": target})
    execute(f"DELETE FROM departed WHERE {_NAMED.format(kind='kind')}", {"target": target})
    for repo in change.repos:
        execute("DELETE FROM told_refs WHERE repo = ?", (repo.url_path,))
        execute("DELETE FROM attempts WHERE identifier = ?", (repo.identifier,))
        if not repo.contributor:
            names = (repo.owner, repo.identifier)
            execute("DELETE FROM history WHERE owner = ? AND identifier = ?", names)
            execute(
                "DELETE FROM departed WHERE identifier = ?2 AND (author = ?1"
                " OR instr(CAST(json AS TEXT), ?1)"
                " OR ?2 NOT IN (SELECT identifier FROM repositories))",
                names,
            )
    database.executemany(
        "UPDATE feed SET updates = '[]' WHERE repo = ?", [(one.url_path,) for one in change.repos]
    )


def history_of_team(
    database: sqlite3.Connection, identifier: str, team: Collection[str]
) -> list[tuple[RepoAddress, Event]]:
    """The team's former states, also in the repositories of strangers who follow it."""
    rows = database.execute(
        "SELECT owner, author, json FROM history WHERE identifier = ?", [identifier]
    )
    return [
        (RepoAddress(owner, identifier), Event.from_json(json))
        for owner, author, json in rows
        if owner in team or author in team
    ]


def forget_history(database: sqlite3.Connection, change: ForgetHistory) -> None:
    for repo, state in history_of_team(database, change.identifier, change.team):
        names = (repo.owner, repo.identifier, state.id)
        database.execute("DELETE FROM history WHERE (owner, identifier, id) = (?, ?, ?)", names)
        database.execute("DELETE FROM replaced WHERE id = ?", (bytes.fromhex(state.id),))


def compact(database: sqlite3.Connection) -> None:
    """Write the file anew and empty its log, so that no deleted row is left in either."""
    database.execute("VACUUM")
    for _ in range(_TRIES):
        is_busy, _, _ = database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        if not is_busy:
            return
    raise PurgatorioError("another program keeps reading it, such as a backup")
