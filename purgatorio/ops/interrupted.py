"""Catching up after a kill, so that half-done work does not pass for damage."""

from contextlib import suppress

from purgatorio.actors.system import System
from purgatorio.git.directory import DataDirectory, DirectoryInUse
from purgatorio.settings import Settings
from purgatorio.store.audit import check_rows
from purgatorio.store.inspection import has_dirty_repositories
from purgatorio.store.schema import reading


def finish_interrupted_work(data: DataDirectory) -> None:
    """Do what the next start would do after a kill, unless a process is at work there."""
    with reading(data.database) as database:
        if not (has_dirty_repositories(database) or any(data.journal.glob("*"))):
            return
        with suppress(DirectoryInUse):
            with data.locked():
                _, rows = check_rows(database)
            if all(row.is_genuine for row in rows):  # The engine would believe a forged one.
                System(Settings(data=data.root), None, hunting=False).stop()
