"""python -m tests.crash.file_steps ROOT LOG

Takes a repository through its life, and prints how far the record has got after each step.
"""

import sys
from pathlib import Path

from purgatorio.git.directory import DataDirectory
from purgatorio.git.journal import change_packs
from purgatorio.git.salvage import set_aside
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.store.database import open_for_writing


def steps(data):
    repo = RepoAddress("a" * 64, "project", contributor=True)
    with data.locked():
        open_for_writing(data.database).close()
    yield "a new database"
    data.reset_scratch()
    repository = data.ensure(repo)
    yield "a new repository"
    repository.mark_served()
    yield "marking it as served"
    pack = data.scratch() / "pack-1"
    for suffix in (".pack", ".idx"):
        pack.with_suffix(suffix).touch()
    change_packs(data, repo, [pack])
    yield "a change of packs"
    set_aside(data, repo)
    yield "setting its packs aside"
    data.remove(repo)
    yield "withdrawing it"
    data.delete(data.withdrawn(repo).path)
    yield "deleting it"


if __name__ == "__main__":
    root, log = map(Path, sys.argv[1:])
    for step in steps(DataDirectory(root / "new/data")):
        print(log.stat().st_size, step)
