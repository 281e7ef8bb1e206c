"""Opening the database, in whatever released format it is."""

import logging
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from purgatorio.errors import PurgatorioError
from purgatorio.git.directory import DataDirectory
from purgatorio.git.files import sync_directory
from purgatorio.store.migrations import MIGRATIONS
from purgatorio.store.schema import TABLES

log = logging.getLogger("purgatorio.store")

FORMAT_VERSION = max(MIGRATIONS)
OLDEST_SQLITE = (3, 35)

_APPLICATION_ID = int.from_bytes(b"PURG")


class StoreError(PurgatorioError):
    """The database cannot be used."""


def open_for_writing(path: Path) -> sqlite3.Connection:
    """Create or upgrade the database if need be. A foreign or newer one is left untouched."""
    with _opening(path, str(path)) as database:
        version = _format_of(database, path)
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = FULL")
        database.execute("PRAGMA wal_autocheckpoint = 10000")
        database.execute("PRAGMA journal_size_limit = 67108864")
        database.execute("PRAGMA cache_size = -4096")
        if version is None:
            for directory in path.absolute().parents:  # They may be as new.
                with suppress(OSError):  # One that cannot be synced is none of our making.
                    sync_directory(directory)
            database.executescript(
                f"BEGIN; {TABLES} PRAGMA application_id = {_APPLICATION_ID};"
                f" PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"
            )
        elif version < FORMAT_VERSION:
            log.info("upgrading %s from format %d to %d", path, version, FORMAT_VERSION)
            _migrate(database, version, path)
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return database


def open_for_reading(path: Path) -> sqlite3.Connection:
    """A reader changes nothing, so it sees an older format through a temporary, upgraded copy."""
    how = _how_to_read(path)
    with _opening(path, f"{path.absolute().as_uri()}?mode=ro{how}", uri=True) as database:
        if how:
            database.execute("PRAGMA locking_mode = EXCLUSIVE")  # The log's index stays in memory.
        version = _format_of(database, path)
    if version is None or version == FORMAT_VERSION:
        return database
    with closing(database), _opening(path, "") as copy:
        database.backup(copy)
        _migrate(copy, version, path)
    return copy


def open_for_following(path: Path) -> sqlite3.Connection:
    """Never a copy, which would not change."""
    if not path.exists():
        raise StoreError(f"{path.parent} is not a data directory")
    with _opening(path, f"{path.absolute().as_uri()}?mode=ro", uri=True) as database:
        if _format_of(database, path) != FORMAT_VERSION:
            raise StoreError(f"{path} has no change feed until this release has served it")
    return database


def reading(path: Path) -> "closing[sqlite3.Connection]":
    return closing(open_for_reading(path))


def _how_to_read(path: Path) -> str:
    """Readers share the `-shm` file with a writer. If it is absent, nobody is writing."""
    if Path(f"{path}-shm").exists() or all(os.access(p, os.W_OK) for p in (path, path.parent)):
        return ""
    return "&vfs=unix-none" if Path(f"{path}-wal").exists() else "&immutable=1"


@contextmanager
def _opening(path: Path, name: str, uri: bool = False) -> Iterator[sqlite3.Connection]:
    """It stays open unless the block fails. It may be handed between threads, but not shared."""
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        oldest = ".".join(map(str, OLDEST_SQLITE))
        raise StoreError(
            f"SQLite {oldest} or later is needed, but this Python has {sqlite3.sqlite_version}"
        )
    try:
        database = sqlite3.connect(name, uri=uri, isolation_level=None, check_same_thread=False)
        try:
            yield database
        except BaseException:
            database.close()  # This rolls back a migration.
            raise
    except sqlite3.Error as error:
        advice = "" if isinstance(error, sqlite3.OperationalError) else "; restore a backup"
        raise StoreError(f"cannot open {path}: {error}{advice}") from None


def _format_of(database: sqlite3.Connection, path: Path) -> int | None:
    """None if the database is still empty."""
    (version,) = database.execute("PRAGMA user_version").fetchone()
    (application,) = database.execute("PRAGMA application_id").fetchone()
    if database.execute("SELECT 1 FROM sqlite_master").fetchone() is None:
        return None
    if application != _APPLICATION_ID or version < 1:
        raise StoreError(f"{path} is not a Purgatorio database")
    if version > FORMAT_VERSION:
        raise StoreError(
            f"{path} has format {version}, but this release reads up to {FORMAT_VERSION};"
            " upgrade Purgatorio"
        )
    return int(version)


def _migrate(database: sqlite3.Connection, version: int, path: Path) -> None:
    for number in range(version + 1, FORMAT_VERSION + 1):
        script, finish = MIGRATIONS[number]
        database.executescript(f"BEGIN IMMEDIATE; {script}")
        finish(database, DataDirectory(path.parent))
        database.execute(f"PRAGMA user_version = {number}")
        database.execute("COMMIT")
