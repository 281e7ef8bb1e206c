"""A consistent copy of a data directory that may be in use.

The database is copied first, as of one moment. Objects are on disk before the events that name
them, so packs copied afterwards hold all that the copy needs, and refs are set from the copy.
"""

import logging
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from purgatorio.admin.backup import destination
from purgatorio.admin.backup.copier import Copier, Draft, Wanted
from purgatorio.admin.tokens import Tokens
from purgatorio.admin.verify.audit import finish_interrupted_work
from purgatorio.admin.verify.differences import LOOKS
from purgatorio.admin.verify.snapshot import (
    HOSTED,
    WITHDRAWN,
    Snapshot,
    repositories_in,
)
from purgatorio.errors import PurgatorioError
from purgatorio.git.directory import DataDirectory
from purgatorio.git.files import move
from purgatorio.git.repository import Repository
from purgatorio.store.copies import Milestone, copy_database, mark_dirty, progress
from purgatorio.store.database import reading
from purgatorio.store.records import former_objects
from purgatorio.store.remembered import keep_settings_file

log = logging.getLogger("purgatorio.backup")


@dataclass(frozen=True, slots=True)
class BackedUp:
    repositories: int
    changed: int
    packs: int
    bytes: int
    damaged: list[Path]
    """Repositories of the source that lack history or have a corrupt pack."""


def back_up(source: DataDirectory, target: DataDirectory, config: Path | None = None) -> BackedUp:
    with destination.claimed(target, source):
        finish_interrupted_work(source)
        target.reset_scratch()
        try:
            _copy_settings(config or source.settings_copy, target)
            return _back_up(source, target)
        finally:
            target.reset_scratch()


def _back_up(source: DataDirectory, target: DataDirectory) -> BackedUp:
    copier = Copier(target)
    if source.is_private:
        target.private_mark.touch()
    # Objects that were deleted after the database was copied are not needed by the next copy.
    for _ in range(LOOKS):
        database = target.scratch() / target.database.name
        copied, wanted = _copy_database(source, database)
        drafts = {
            path: draft
            for path, one in wanted.items()
            if (draft := copier.draft(one, Repository(target.root / path)))
        }
        if not (damaged := sorted(path for path, draft in drafts.items() if not draft.is_whole)):
            break
    _copy_key(source, target)
    Tokens(source).copy_to(Tokens(target))
    _move_in(target, database, drafts, set(wanted))
    destination.label(target, source, copied)
    return BackedUp(len(wanted), len(drafts), copier.packs, copier.bytes, damaged)


def _copy_database(source: DataDirectory, path: Path) -> tuple[Milestone, dict[Path, Wanted]]:
    """Return how far the copy has got, and its repositories by their paths from the root."""
    if damage := copy_database(source.database, path):
        raise PurgatorioError(
            f"{source.database} is corrupt, so the backup was left as it was: {damage[0]}"
        )
    with reading(path) as copy:
        snapshot = Snapshot.take(copy)
        # Listed twice, so that one which moves meanwhile is still seen.
        on_disk = repositories_in(source, HOSTED, WITHDRAWN, HOSTED).values()
        wanted, moving = {}, []
        for repo in {*snapshot.layouts, *filter(None, on_disk)}:
            one = Wanted(
                source,
                repo,
                snapshot.layouts.get(repo),
                snapshot.promised(repo),
                former_objects(copy, repo),
            )
            place = source.repository(repo) if one.layout else one.source
            if one.layout is None and place == source.repository(repo):
                # It is on its way in or out. Whoever opens the backup puts it aside.
                moving.append(repo)
            wanted[place.path.relative_to(source.root)] = one
        milestone = progress(copy)
    mark_dirty(path, moving)
    return milestone, wanted


def _copy_key(source: DataDirectory, target: DataDirectory) -> None:
    key, copy = source.operator_key, target.operator_key
    if copy.exists() or not key.exists():
        return
    if not os.access(key, os.R_OK):
        log.warning("the backup lacks the server's key, since this user cannot read %s", key)
    else:
        draft = Path(shutil.copy(key, target.scratch()))
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        move(draft, copy)


def _copy_settings(file: Path, target: DataDirectory) -> None:
    """It has the members and the deny lists. A pipe that was given for it has been read."""
    if not file.is_file():
        return
    if os.access(file, os.R_OK):
        keep_settings_file(target, file)
    else:
        log.warning("the backup lacks the settings, since this user cannot read %s", file)


def _move_in(
    target: DataDirectory, database: Path, drafts: dict[Path, Draft], kept: set[Path]
) -> None:
    """Nothing but renames, so the older backup stays whole until the last moment."""
    grave = target.scratch()
    for path, draft in drafts.items():
        if (target.root / path).exists():
            (target.root / path).rename(grave / draft.repository.path.name)
        move(draft.repository.path, target.root / path)
    for suffix in ("-wal", "-shm"):
        Path(f"{target.database}{suffix}").unlink(missing_ok=True)
    move(database, target.database)
    for number, path in enumerate(repositories_in(target, HOSTED, WITHDRAWN)):
        if path.relative_to(target.root) not in kept:
            path.rename(grave / str(number))
