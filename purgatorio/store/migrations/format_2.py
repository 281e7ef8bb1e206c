"""Format 2: `seq` is never reused, a family can be read alone, and every pull ref has a row.

It also brings the change feed.
"""

import json
import sqlite3
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

from purgatorio.errors import Refused
from purgatorio.git.directory import DataDirectory
from purgatorio.git.salvage import readable_refs
from purgatorio.nostr.event import Event, is_hex32
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.git_event import identifier_of
from purgatorio.nostr.nip34.pull_request import NOSTR_REFS, repositories_named
from purgatorio.store.reads import select

SCRIPT = """
DROP INDEX events_by_time;
DROP INDEX events_by_kind;
DROP INDEX events_by_author;
DROP INDEX events_by_coordinate;
DROP INDEX events_by_expiration;
ALTER TABLE events RENAME TO old_events;
ALTER TABLE held RENAME TO old_held;
ALTER TABLE repositories RENAME TO old_repositories;

CREATE TABLE events (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    id BLOB NOT NULL UNIQUE,
    pubkey BLOB NOT NULL,
    kind INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    coordinate TEXT,
    expiration INTEGER,
    identifier TEXT,
    json BLOB NOT NULL
);
CREATE INDEX events_by_time ON events (created_at);
CREATE INDEX events_by_kind ON events (kind, created_at);
CREATE INDEX events_by_author ON events (pubkey, created_at);
CREATE UNIQUE INDEX events_by_coordinate ON events (coordinate) WHERE coordinate IS NOT NULL;
CREATE INDEX events_by_expiration ON events (expiration) WHERE expiration IS NOT NULL;
CREATE INDEX events_by_identifier ON events (identifier, kind) WHERE identifier IS NOT NULL;
CREATE INDEX git_events_by_expiration ON events (identifier, expiration)
    WHERE identifier IS NOT NULL AND expiration IS NOT NULL;

CREATE TABLE held (
    id BLOB NOT NULL UNIQUE,
    pubkey BLOB NOT NULL,
    kind INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    coordinate TEXT,
    expiration INTEGER,
    identifier TEXT,
    origin TEXT NOT NULL,
    arrived REAL NOT NULL,
    expires REAL NOT NULL,
    dormant INTEGER NOT NULL,
    also_named TEXT,
    found TEXT NOT NULL,
    json BLOB NOT NULL
);
CREATE INDEX held_by_identifier ON held (identifier);
CREATE INDEX held_by_arrival ON held (arrived) WHERE NOT dormant;
CREATE INDEX held_by_author ON held (pubkey);
CREATE INDEX held_naming_others ON held (also_named) WHERE also_named IS NOT NULL;

CREATE TABLE repositories (
    owner TEXT NOT NULL,
    identifier TEXT NOT NULL,
    hosting TEXT NOT NULL,
    was_served INTEGER NOT NULL,
    keeps_refs INTEGER NOT NULL,
    since REAL NOT NULL,
    sources TEXT,
    PRIMARY KEY (identifier, owner)
) WITHOUT ROWID;

CREATE TABLE pull_refs (
    id TEXT NOT NULL,
    identifier TEXT NOT NULL,
    owner TEXT NOT NULL,
    contributor INTEGER NOT NULL,
    oid TEXT NOT NULL,
    arrived REAL NOT NULL,
    expires REAL,
    unsettled INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (id, identifier, owner, contributor)
) WITHOUT ROWID;
CREATE INDEX pull_refs_by_identifier ON pull_refs (identifier, owner);
CREATE INDEX placeholders ON pull_refs (identifier, expires) WHERE expires IS NOT NULL;
CREATE INDEX unsettled_pull_refs ON pull_refs (identifier) WHERE unsettled;

CREATE TABLE feed (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    at REAL NOT NULL,
    type TEXT NOT NULL,
    id BLOB,
    waited REAL,
    reason TEXT,
    pubkey TEXT,
    kind INTEGER,
    created_at INTEGER,
    repo TEXT,
    updates TEXT
);

CREATE TABLE replaced (
    id BLOB NOT NULL UNIQUE,
    pubkey BLOB NOT NULL,
    kind INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    coordinate TEXT,
    at REAL NOT NULL,
    json BLOB NOT NULL
);
CREATE INDEX replaced_by_author ON replaced (pubkey);

CREATE TABLE told_refs (
    repo TEXT NOT NULL,
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (repo, name)
) WITHOUT ROWID;

CREATE TABLE bans (
    target TEXT NOT NULL,
    reason TEXT NOT NULL,
    at REAL NOT NULL,
    source TEXT NOT NULL,
    PRIMARY KEY (target, source)
);

CREATE TABLE hidden (
    id BLOB NOT NULL UNIQUE,
    pubkey BLOB NOT NULL,
    kind INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    coordinate TEXT,
    identifier TEXT,
    under TEXT,
    is_returning INTEGER NOT NULL,
    oids TEXT NOT NULL,
    belongings BLOB NOT NULL,
    json BLOB NOT NULL
);
CREATE INDEX hidden_by_author ON hidden (pubkey);
CREATE INDEX hidden_by_identifier ON hidden (identifier, is_returning) WHERE identifier IS NOT NULL;

CREATE TABLE purged (id BLOB PRIMARY KEY, target TEXT NOT NULL) WITHOUT ROWID;

CREATE TABLE unmatched (
    author TEXT NOT NULL,
    target TEXT NOT NULL,
    until INTEGER NOT NULL,
    id BLOB NOT NULL,
    at REAL NOT NULL,
    PRIMARY KEY (author, target, id)
) WITHOUT ROWID;
CREATE INDEX unmatched_by_request ON unmatched (id);

CREATE TABLE ignoring_deletions (since REAL NOT NULL);

CREATE TABLE strangers (pubkey TEXT PRIMARY KEY, at REAL NOT NULL);

CREATE TABLE homes (seq INTEGER PRIMARY KEY, repo TEXT NOT NULL, bytes INTEGER NOT NULL);

CREATE TABLE usage (
    repo TEXT PRIMARY KEY,
    events INTEGER NOT NULL,
    bytes INTEGER NOT NULL
) WITHOUT ROWID;
CREATE TRIGGER charge AFTER INSERT ON homes BEGIN
    INSERT INTO usage VALUES (new.repo, 1, new.bytes)
        ON CONFLICT DO UPDATE SET events = events + 1, bytes = bytes + new.bytes;
END;
CREATE TRIGGER refund AFTER DELETE ON homes BEGIN
    UPDATE usage SET events = events - 1, bytes = bytes - old.bytes WHERE repo = old.repo;
    DELETE FROM usage WHERE repo = old.repo AND events = 0;
END;
CREATE TRIGGER leave_home AFTER DELETE ON events BEGIN
    DELETE FROM homes WHERE seq = old.seq;
END;

INSERT INTO pull_refs
    SELECT id, identifier, owner, contributor, oid, arrived, expires, 0 FROM pins;
DROP TABLE pins;
"""

_GIT, _PULL_REQUESTS = "(1618, 1619, 30617, 30618)", "(1618, 1619)"


def finish(database: sqlite3.Connection, data: DataDirectory) -> None:
    _move_events(database)
    _find_homes(database)
    _move_held(database)
    _move_repositories(database)
    _adopt_pull_refs(database, data)
    _note_unfinished_work(database, data)


def _move_events(database: sqlite3.Connection) -> None:
    def identifier(text: bytes) -> str | None:
        return identifier_of(event) if (event := _parsed(text)) else None

    database.create_function("identifier_of", 1, identifier)
    database.execute(
        "INSERT INTO events SELECT seq, id, pubkey, kind, created_at, coordinate, expiration,"
        f" iif(kind IN {_GIT}, identifier_of(CAST(json AS BLOB)), NULL), json FROM old_events"
    )
    database.execute("DROP TABLE old_events")


def _find_homes(database: sqlite3.Connection) -> None:
    """Announcements are followed down through all that refers to them."""
    database.execute(
        "WITH RECURSIVE walk (seq, repo) AS ("
        " SELECT seq, coordinate FROM events WHERE kind = 30617 AND coordinate IS NOT NULL"
        " UNION SELECT below.seq, repo FROM walk CROSS JOIN events AS above ON above.seq = walk.seq"
        " CROSS JOIN tags ON name IN ('a', 'A', 'e', 'E', 'q')"
        "  AND value IN (lower(hex(above.id)), above.coordinate)"
        " CROSS JOIN events AS below ON below.seq = tags.seq"
        " WHERE below.kind NOT IN (0, 5, 62, 10002, 10317, 10318, 30617, 30618))"
        " INSERT OR IGNORE INTO homes SELECT seq, repo, length(CAST(json AS BLOB))"
        " FROM walk CROSS JOIN events USING (seq) WHERE kind != 30617"
    )


def _move_held(database: sqlite3.Connection) -> None:
    """A damaged row is kept without an identifier, for `verify` to find."""
    rows = select(
        database,
        "SELECT id, origin, arrived, expires, dormant, CAST(json AS BLOB) AS json FROM old_held"
        " ORDER BY rowid",
    )
    for row in rows:
        event = _parsed(row["json"]) or Event(row["id"], "", 0, 0, (), "", "")
        others = [repo.identifier for repo in repositories_named(event)]
        others = [name for name in others if name != others[0] and event.kind in (1618, 1619)]
        database.execute(
            "INSERT INTO held VALUES (:id, :pubkey, :kind, :created_at, :coordinate, :expiration,"
            " :identifier, :origin, :arrived, :expires, :dormant, :also_named, '[]', :json)",
            dict(
                row,
                id=bytes.fromhex(row["id"]) if is_hex32(row["id"]) else row["id"],
                pubkey=bytes.fromhex(event.pubkey),
                kind=event.kind,
                created_at=event.created_at,
                coordinate=event.coordinate,
                expiration=event.expiration,
                identifier=identifier_of(event),
                also_named=json.dumps(others) if others else None,
            ),
        )
    database.execute("DROP TABLE old_held")


def _move_repositories(database: sqlite3.Connection) -> None:
    """Each is judged again at the next start. One that then has no state keeps its refs."""
    database.execute(
        "INSERT INTO repositories SELECT owner, identifier, hosting, was_served,"
        " EXISTS (SELECT 1 FROM events"
        "  WHERE coordinate = '30617:' || owner || ':' || old.identifier), 0, NULL"
        " FROM old_repositories AS old"
    )
    database.execute("REPLACE INTO incomplete SELECT owner, identifier FROM repositories")
    # Else `verify` takes a state that no longer counts for an intruder, and its commits are pruned.
    database.execute("REPLACE INTO orphans SELECT id FROM events WHERE kind = 30618")
    database.execute("DROP TABLE old_repositories")


def _adopt_pull_refs(database: sqlite3.Connection, data: DataDirectory) -> None:
    """Format 1 recorded only those that were pushed. The others are read off the repositories."""

    def shown(identifier: str) -> Iterator[tuple[RepoAddress, dict[str, str]]]:
        owners = "SELECT owner FROM repositories WHERE identifier = :identifier"
        for row in select(database, owners, identifier=identifier):
            repo = RepoAddress(row["owner"], identifier)
            yield repo, readable_refs(data.repository(repo))

    requests = select(
        database,
        "SELECT identifier, CAST(json AS BLOB) AS json FROM events"
        f" WHERE identifier IS NOT NULL AND kind IN {_PULL_REQUESTS} ORDER BY identifier",
    )
    for identifier, rows in groupby(requests, itemgetter("identifier")):
        siblings = list(shown(identifier))
        for event in filter(None, (_parsed(row["json"]) for row in rows)):
            tip = event.value("c")
            database.executemany(
                "INSERT OR IGNORE INTO pull_refs VALUES (?, ?, ?, FALSE, ?, 0, NULL, 0)",
                [
                    (event.id, identifier, repo.owner, tip)
                    for repo, refs in siblings
                    if refs.get(NOSTR_REFS + event.id) == tip
                ],
            )


def _note_unfinished_work(database: sqlite3.Connection, data: DataDirectory) -> None:
    """What a kill left half-done, format 1 found at each start by reading everything."""
    for table in ("events", "held"):
        database.execute(
            f"UPDATE {table} SET expiration = 0 WHERE identifier IS NOT NULL AND EXISTS ("
            " SELECT 1 FROM tombstones WHERE author = lower(hex(pubkey)) AND until >= created_at"
            " AND target IN (lower(hex(id)), coordinate, '*'))"
        )
    requests = f"SELECT lower(hex(id)) FROM {{}} WHERE kind IN {_PULL_REQUESTS}"
    database.execute(
        "UPDATE pull_refs SET unsettled = TRUE WHERE (expires IS NULL) !="
        f" (id IN ({requests.format('events')} UNION ALL {requests.format('held')}))"
    )
    database.executemany(
        "REPLACE INTO dirty SELECT ?1, ?2, TRUE WHERE NOT EXISTS"
        " (SELECT 1 FROM pull_refs WHERE owner = ?1 AND identifier = ?2 AND contributor)",
        [(repo.owner, repo.identifier) for repo in data.contributor_repos()],
    )


def _parsed(text: bytes) -> Event | None:
    try:
        event = Event.from_json(text)
    except Refused:
        return None
    return event if is_hex32(event.pubkey) else None
