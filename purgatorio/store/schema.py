"""The database's format, and opening it."""

import sqlite3
from contextlib import closing
from pathlib import Path

from purgatorio.errors import PurgatorioError

FORMAT_VERSION = 1

_APPLICATION_ID = int.from_bytes(b"PURG")

# `arrived` and `expires` count seconds of running time; `at` is a Unix time.
_SCHEMA = """
-- Served events alone, so that no query can leak a held one.
CREATE TABLE events (
    seq INTEGER PRIMARY KEY,
    id BLOB NOT NULL UNIQUE,
    pubkey BLOB NOT NULL,
    kind INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    coordinate TEXT,
    expiration INTEGER,
    json BLOB NOT NULL
);
CREATE INDEX events_by_time ON events (created_at);
CREATE INDEX events_by_kind ON events (kind, created_at);
CREATE INDEX events_by_author ON events (pubkey, created_at);
CREATE UNIQUE INDEX events_by_coordinate ON events (coordinate) WHERE coordinate IS NOT NULL;
CREATE INDEX events_by_expiration ON events (expiration) WHERE expiration IS NOT NULL;

-- The first value of each one-letter tag of a served event.
CREATE TABLE tags (
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    PRIMARY KEY (name, value, created_at, seq)
) WITHOUT ROWID;

-- What authors have deleted. The target is an id, a coordinate, or * for everything.
CREATE TABLE tombstones (
    author TEXT NOT NULL,
    target TEXT NOT NULL,
    until INTEGER NOT NULL,
    PRIMARY KEY (author, target)
) WITHOUT ROWID;

CREATE TABLE held (
    id TEXT PRIMARY KEY,
    origin TEXT NOT NULL,
    arrived REAL NOT NULL,
    expires REAL NOT NULL,
    dormant INTEGER NOT NULL,
    json BLOB NOT NULL
);

CREATE TABLE repositories (
    owner TEXT NOT NULL,
    identifier TEXT NOT NULL,
    hosting TEXT NOT NULL,
    was_served INTEGER NOT NULL,
    PRIMARY KEY (owner, identifier)
) WITHOUT ROWID;

-- Pushed refs/nostr/<id> refs. One that expires is a placeholder.
CREATE TABLE pins (
    owner TEXT NOT NULL,
    identifier TEXT NOT NULL,
    contributor INTEGER NOT NULL,
    id TEXT NOT NULL,
    oid TEXT NOT NULL,
    arrived REAL NOT NULL,
    expires REAL,
    PRIMARY KEY (owner, identifier, contributor, id)
) WITHOUT ROWID;

-- Repositories whose files may lag behind the events.
CREATE TABLE dirty (
    owner TEXT NOT NULL,
    identifier TEXT NOT NULL,
    contributor INTEGER NOT NULL,
    PRIMARY KEY (owner, identifier, contributor)
) WITHOUT ROWID;

-- Repositories that lack objects of served events, and are aligned again until they have them.
CREATE TABLE incomplete (
    owner TEXT NOT NULL,
    identifier TEXT NOT NULL,
    PRIMARY KEY (owner, identifier)
) WITHOUT ROWID;

-- States that were once a repository's current one.
CREATE TABLE history (
    owner TEXT NOT NULL,
    identifier TEXT NOT NULL,
    id TEXT NOT NULL,
    author TEXT NOT NULL,
    at REAL NOT NULL,
    json BLOB NOT NULL,
    PRIMARY KEY (owner, identifier, id)
);
CREATE INDEX history_by_author ON history (author);

-- Events that expired in purgatory or were refused. Only the former keep their JSON, for a while.
CREATE TABLE departed (
    id TEXT PRIMARY KEY,
    expired INTEGER NOT NULL,
    kind INTEGER NOT NULL,
    author TEXT NOT NULL,
    identifier TEXT,
    origin TEXT NOT NULL,
    reason TEXT NOT NULL,
    at REAL NOT NULL,
    json BLOB
);
CREATE INDEX departed_by_identifier ON departed (identifier) WHERE identifier IS NOT NULL;
CREATE INDEX departed_by_time ON departed (expired, at);

-- What each source last answered, while something is missing.
CREATE TABLE attempts (
    identifier TEXT NOT NULL,
    url TEXT NOT NULL,
    result TEXT NOT NULL,
    detail TEXT NOT NULL,
    at REAL NOT NULL,
    PRIMARY KEY (identifier, url)
);

-- Throttles as they stood at the last clean stop, in Unix time.
CREATE TABLE throttles (domain TEXT PRIMARY KEY, starts TEXT NOT NULL, paused_until REAL NOT NULL);

-- Served states whose authors have since lost their authority.
CREATE TABLE orphans (id BLOB PRIMARY KEY) WITHOUT ROWID;

-- One row: the running time so far, the domain last served under, and what tells this
-- database and its backups from any other.
CREATE TABLE server (uptime REAL NOT NULL, domain TEXT, identity TEXT NOT NULL);
INSERT INTO server VALUES (0, NULL, hex(randomblob(16)));
"""


class StoreError(PurgatorioError):
    """The database cannot be used."""


def open_for_writing(path: Path) -> sqlite3.Connection:
    """Open the database, creating it if need be. A foreign or newer one is left untouched."""
    try:
        # Opened by the thread that starts the system, then handed to the store's actor for good.
        database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    except sqlite3.Error as error:
        raise StoreError(f"cannot open {path}: {error}") from None
    try:
        is_new = _check_format(database, path)
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = FULL")
        database.execute("PRAGMA wal_autocheckpoint = 10000")
        database.execute("PRAGMA journal_size_limit = 67108864")
        database.execute("PRAGMA cache_size = -4096")
        if is_new:
            database.executescript(
                f"BEGIN; {_SCHEMA} PRAGMA application_id = {_APPLICATION_ID};"
                f" PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"
            )
    except (sqlite3.Error, StoreError) as error:
        database.close()
        raise _explained(error, path) from None
    return database


def open_for_reading(path: Path) -> sqlite3.Connection:
    """Open a connection that may be handed from thread to thread, but not shared."""
    try:
        database = sqlite3.connect(
            f"{path.absolute().as_uri()}?mode=ro",
            uri=True,
            isolation_level=None,
            check_same_thread=False,
        )
    except sqlite3.Error as error:
        raise _explained(error, path) from None
    try:
        _check_format(database, path)
    except (sqlite3.Error, StoreError) as error:
        database.close()
        raise _explained(error, path) from None
    return database


def reading(path: Path) -> "closing[sqlite3.Connection]":
    return closing(open_for_reading(path))


def _check_format(database: sqlite3.Connection, path: Path) -> bool:
    """Return whether the database is still empty."""
    (version,) = database.execute("PRAGMA user_version").fetchone()
    (application,) = database.execute("PRAGMA application_id").fetchone()
    is_new = database.execute("SELECT 1 FROM sqlite_master").fetchone() is None
    if not is_new and application != _APPLICATION_ID:
        raise StoreError(f"{path} is not a Purgatorio database")
    if version > FORMAT_VERSION:
        raise StoreError(
            f"{path} has format {version}, but this release reads up to {FORMAT_VERSION};"
            " upgrade Purgatorio"
        )
    return is_new


def _explained(error: Exception, path: Path) -> Exception:
    if isinstance(error, StoreError):
        return error
    advice = "" if isinstance(error, sqlite3.OperationalError) else "; restore a backup"
    return StoreError(f"cannot open {path}: {error}{advice}")
