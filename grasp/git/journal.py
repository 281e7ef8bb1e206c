"""Changing several packs as one step.

Packs depend on each other, so a kill half-way could leave an object without its history.
The whole change is first put in the journal, and start-up finishes whatever it finds there.
"""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

import msgspec

from grasp.git.directory import DataDirectory
from grasp.git.files import move, sync_directory, write_file
from grasp.git.repository import PACK_SUFFIXES, packs_in
from grasp.nip34.address import RepoAddress


class _Entry(msgspec.Struct):
    repo: RepoAddress
    add: list[str]
    drop: list[str]


def change_packs(
    data: DataDirectory, repo: RepoAddress, add: Iterable[Path], drop: Iterable[str] = ()
) -> None:
    """Hard-link the packs `add`, given as paths without suffix, and delete the packs `drop`."""
    draft = data.scratch()
    try:
        for pack in add:
            link_pack(pack.parent, pack.name, draft)
        added = packs_in(draft)
        entry = _Entry(repo, sorted(added), sorted(set(drop) - added))
        write_file(draft / "entry.json", msgspec.json.encode(entry))
        sync_directory(draft)
        move(draft, data.journal / draft.name)
    except OSError:
        shutil.rmtree(draft, ignore_errors=True)
        raise
    _carry_out(data, data.journal / draft.name)


def replay_journal(data: DataDirectory) -> None:
    for directory in data.journal.glob("tmp????????"):
        _carry_out(data, directory)


def link_pack(source: Path, name: str, target: Path) -> None:
    for suffix in PACK_SUFFIXES:
        file, link = source / f"{name}{suffix}", target / f"{name}{suffix}"
        if file.exists() and not link.exists():
            os.link(file, link)


def _carry_out(data: DataDirectory, directory: Path) -> None:
    plan = directory / "entry.json"
    if plan.exists():
        entry = msgspec.json.decode(plan.read_bytes(), type=_Entry)
        repository = data.repository(entry.repo)
        if repository.exists():
            packs = repository.pack_directory
            for name in entry.add:
                link_pack(directory, name, packs)
            sync_directory(packs)
            for name in entry.drop:
                for suffix in reversed(PACK_SUFFIXES):
                    (packs / f"{name}{suffix}").unlink(missing_ok=True)
            sync_directory(packs)
        plan.unlink()
    shutil.rmtree(directory)
