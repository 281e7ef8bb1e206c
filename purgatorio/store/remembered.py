"""Settings that a directory remembers, so that a forgotten flag exposes or destroys nothing."""

import logging
import sqlite3
from dataclasses import replace
from pathlib import Path
from typing import Any

from purgatorio.errors import PurgatorioError
from purgatorio.git.directory import DataDirectory
from purgatorio.git.files import replace_file, sync_directory
from purgatorio.settings import Settings, SettingsError

log = logging.getLogger("purgatorio.store")

_KEPT_IN_THE_DATABASE = {"ignore_deletions": bool, "keep_days": float, "feed_days": float}


def in_force(database: sqlite3.Connection, settings: Settings) -> Settings:
    """Remember those that are given, and fill in the others. For the one writer, at its start."""
    before = dict(database.execute("SELECT name, value FROM remembered"))
    given = {name: getattr(settings, name) for name in _KEPT_IN_THE_DATABASE}
    now = before | {name: value for name, value in given.items() if value is not None}
    if now != before:
        database.execute("BEGIN IMMEDIATE")
        database.executemany("REPLACE INTO remembered VALUES (?, ?)", now.items())
        if before.get("ignore_deletions") and not now["ignore_deletions"]:
            log.warning("ignore-deletions is off now, so the stored requests are being carried out")
            database.execute(
                "INSERT OR IGNORE INTO unjudged SELECT NULL, seq, FALSE, FALSE, NULL FROM events"
                " WHERE lower(hex(pubkey)) IN (SELECT author FROM tombstones)"
            )
        database.execute("COMMIT")
    values: dict[str, Any] = {
        name: _KEPT_IN_THE_DATABASE[name](value) for name, value in now.items()
    }
    return replace(settings, **values)


def check_servable(settings: Settings) -> None:
    if settings.private and not settings.members:
        raise SettingsError("private: needs members")
    if settings.private is None and DataDirectory(settings.data).is_private:
        raise SettingsError(
            f"{settings.data} holds private repositories; serve it with --private and --members,"
            " or let everybody read it with --no-private"
        )


def remember_privacy(settings: Settings) -> None:
    """The caller must be the directory's only writer."""
    data = DataDirectory(settings.data)
    if bool(settings.private) == data.is_private:
        return
    try:
        if settings.private:
            data.private_mark.touch()
        else:
            data.private_mark.unlink()
        sync_directory(data.root)
    except OSError as error:
        raise PurgatorioError(f"cannot change {data.private_mark}: {error.strerror}") from None


def keep_settings_file(data: DataDirectory, config: Path | None) -> None:
    """Copy it into the directory, where `backup` finds it. It may hold webhooks' passwords."""
    if config is None or not config.is_file():
        return
    try:
        content = config.read_bytes()
        if not (data.settings_copy.exists() and data.settings_copy.read_bytes() == content):
            replace_file(data.settings_copy, content, mode=0o600)
    except OSError as error:
        log.warning("backups will lack the settings in %s: %s", config, error.strerror)
