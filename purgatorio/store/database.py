"""Opening the database, in whatever released format it is."""

import logging
import os
import shutil
import sqlite3
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from purgatorio.errors import PurgatorioError
from purgatorio.git.directory import DataDirectory
from purgatorio.git.files import sync_directory
from purgatorio.store.connection import WriteConnection
from purgatorio.store.migrations import format_2, format_3
from purgatorio.store.schema import TABLES
from purgatorio.text import size

log = logging.getLogger("purgatorio.store")

FORMAT_VERSION = 3
OLDEST_SQLITE = (3, 35)

_APPLICATION_ID = int.from_bytes(b"PURG")
_IDLE_READERS = 4
_SHRINKABLE = "PRAGMA auto_vacuum = INCREMENTAL"

_Connection = TypeVar("_Connection", bound=sqlite3.Connection)


class StoreError(PurgatorioError):
    """The database cannot be used."""


def open_for_writing(path: Path) -> WriteConnection:
    """Create or upgrade the database if need be. A foreign or newer one is left untouched."""
    with _opening(path, str(path), WriteConnection) as database:
        version = _format_of(database, path)
        if version and version < FORMAT_VERSION:
            _check_room_to_upgrade(path, version)
        if version is None:
            database.execute(_SHRINKABLE)
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = FULL")
        database.execute("PRAGMA secure_delete = ON")
        database.execute("PRAGMA wal_autocheckpoint = 10000")
        database.execute("PRAGMA journal_size_limit = 67108864")
        database.execute("PRAGMA cache_size = -4096")
        if version is None:
            for directory in path.absolute().parents:  # They may be as new.
                with suppress(OSError):  # One that cannot be synced is none of our making.
                    sync_directory(directory)
            _create(database)
        elif version < FORMAT_VERSION:
            log.info("upgrading %s from format %d to %d", path, version, FORMAT_VERSION)
            _upgrade(database, version, path)
    return database


def open_as_it_is(path: Path) -> tuple[sqlite3.Connection, int | None]:
    """Read-only, with its format."""
    how = _how_to_read(path)
    with _opening(path, f"{path.absolute().as_uri()}?mode=ro{how}", sqlite3.Connection) as database:
        if how:
            database.execute("PRAGMA locking_mode = EXCLUSIVE")  # The log's index stays in memory.
        return database, _format_of(database, path)


def is_of_older_format(path: Path) -> bool:
    database, version = open_as_it_is(path)
    database.close()
    return version is not None and version < FORMAT_VERSION


def open_for_reading(path: Path) -> sqlite3.Connection:
    """A reader changes nothing, so it sees an older format through a temporary, upgraded copy."""
    database, version = open_as_it_is(path)
    if version is None or version == FORMAT_VERSION:
        return database
    temporary = partial(_opening, path, "", sqlite3.Connection)
    with closing(database), temporary() as copy, temporary() as upgraded:
        database.backup(copy)
        with closing(copy):
            _convert(copy, version, upgraded, path)
    return upgraded


def shrink(database: sqlite3.Connection) -> bool:
    """Give some free pages back to the file system. Return whether more are left."""
    database.executescript("PRAGMA incremental_vacuum(2048)")
    return bool(database.execute("PRAGMA freelist_count").fetchone()[0])


def empty_log(database: sqlite3.Connection) -> bool:
    """Return whether it worked. It does not wait for readers, since all writes would wait too."""
    database.execute("PRAGMA busy_timeout = 0")
    try:
        is_busy, _, _ = database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    finally:
        database.execute("PRAGMA busy_timeout = 5000")
    return not is_busy


def open_for_following(path: Path) -> sqlite3.Connection:
    """Never a copy, which would not change."""
    if not path.exists():
        raise StoreError(f"{path.parent} is not a data directory")
    with _opening(path, f"{path.absolute().as_uri()}?mode=ro", sqlite3.Connection) as database:
        if _format_of(database, path) != FORMAT_VERSION:
            raise StoreError(f"{path} has no change feed until this release has served it")
    return database


def reading(path: Path) -> "closing[sqlite3.Connection]":
    return closing(open_for_reading(path))


class ReadPool:
    """Lends read connections to any thread, and keeps a few, since opening one is slow.

    A borrower must finish or drop its cursors, or the next would see the database as it was.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._idle: deque[sqlite3.Connection] = deque()
        self._most_idle = _IDLE_READERS

    @contextmanager
    def borrowed(self) -> Iterator[sqlite3.Connection]:
        try:
            database = self._idle.pop()  # The one that was used last has the warmest cache.
        except IndexError:
            database = open_for_reading(self._path)
        try:
            yield database
        except BaseException:
            database.close()  # The traceback may hold an unfinished cursor.
            raise
        self._idle.append(database)
        self._trim()

    def close(self) -> None:
        """It goes on lending, but keeps nothing."""
        self._most_idle = 0
        self._trim()

    def _trim(self) -> None:
        with suppress(IndexError):  # Another thread took the last one.
            while len(self._idle) > self._most_idle:
                self._idle.popleft().close()


def _how_to_read(path: Path) -> str:
    """Readers share the `-shm` file with a writer. If it is absent, nobody is writing."""
    if Path(f"{path}-shm").exists() or all(os.access(p, os.W_OK) for p in (path, path.parent)):
        return ""
    return "&vfs=unix-none" if Path(f"{path}-wal").exists() else "&immutable=1"


@contextmanager
def _opening(path: Path, name: str, kind: type[_Connection]) -> Iterator[_Connection]:
    """It stays open unless the block fails. It may be handed between threads, but not shared."""
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        oldest = ".".join(map(str, OLDEST_SQLITE))
        raise StoreError(
            f"SQLite {oldest} or later is needed, but this Python has {sqlite3.sqlite_version}"
        )
    try:
        database = sqlite3.connect(
            name,
            factory=kind,
            uri=kind is not WriteConnection,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=256,
        )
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


def _create(database: sqlite3.Connection) -> None:
    database.executescript(
        f"BEGIN; {TABLES} PRAGMA application_id = {_APPLICATION_ID};"
        f" PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"
    )


def _check_room_to_upgrade(path: Path, version: int) -> None:
    """The new database is written once beside the old, and once more through its log."""
    files = (Path(f"{path}{suffix}") for suffix in ("", "-wal"))
    stored = sum(file.stat().st_size for file in files if file.exists())
    needed, free = stored * (5 if version == 1 else 3) + (1 << 20), shutil.disk_usage(path).free
    if free < needed:
        raise StoreError(
            f"upgrading {path} needs {size(needed)} of free space, and there is {size(free)};"
            " nothing was changed"
        )


def _upgrade(database: sqlite3.Connection, version: int, path: Path) -> None:
    """It is written anew, so nothing is left of what earlier releases deleted."""
    draft = path.with_name(f"{path.name}.upgrade")
    draft.unlink(missing_ok=True)
    draft.touch(0o600)
    try:
        with closing(sqlite3.connect(draft, isolation_level=None)) as upgraded:
            upgraded.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
            _convert(database, version, upgraded, path)
            upgraded.backup(database)  # One transaction.
    finally:
        draft.unlink()
    empty_log(database)


def _convert(old: sqlite3.Connection, version: int, new: sqlite3.Connection, path: Path) -> None:
    """Fill `new`. What is done to `old` on the way is rolled back."""
    data = DataDirectory(path.parent)
    new.executescript(f"{_SHRINKABLE}; PRAGMA secure_delete = ON")
    _create(new)
    old.executescript(f"BEGIN; {format_2.SCRIPT if version == 1 else ''}")
    if version == 1:
        format_2.finish(old, data)
    new.execute("BEGIN")
    format_3.fill(new, old, data)
    new.execute("COMMIT")
    old.execute("ROLLBACK")
