"""Changing several packs as one step.

Packs depend on each other, so a kill half-way could leave an object without its history.
The whole change is first put in the journal, and start-up finishes whatever it finds there.
"""

import os
import shutil
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from purgatorio.git.directory import DataDirectory
from purgatorio.git.files import move, sync_directory, write_file
from purgatorio.git.packs import packs_in
from purgatorio.git.repository import PACK_SUFFIXES, Repository
from purgatorio.nostr.nip34.address import RepoAddress


class _Entry(msgspec.Struct):
    repo: RepoAddress
    add: list[str]
    drop: list[str]
    had: list[str]
    """Those of `add` that were there before."""


def change_packs(
    data: DataDirectory, repo: RepoAddress, add: Iterable[Path], drop: Iterable[str] = ()
) -> None:
    """Hard-link the packs `add`, given as paths without suffix, and delete the packs `drop`."""
    draft = data.scratch()
    try:
        for pack in add:
            link_pack(pack.parent, pack.name, draft)
        added = packs_in(draft)
        had = sorted(added & data.wherever(repo).packs())
        entry = _Entry(repo, sorted(added), sorted(set(drop) - added), had)
        write_file(draft / "entry.json", msgspec.json.encode(entry))
        sync_directory(draft)
        move(draft, data.journal / draft.name)
    except OSError:
        shutil.rmtree(draft, ignore_errors=True)
        raise
    _carry_out(data, data.journal / draft.name)


def replay_journal(data: DataDirectory) -> None:
    for directory in data.journal.glob("tmp????????"):
        with suppress(OSError):  # It was undone, and a full disk must not stop start-up.
            _carry_out(data, directory)


def pending_changes(data: DataDirectory) -> dict[Path, _Entry]:
    """Those under way, or left by a kill, by their directories."""
    found = {}
    for plan in data.journal.glob("tmp????????/entry.json"):
        with suppress(FileNotFoundError):
            found[plan.parent] = msgspec.json.decode(plan.read_bytes(), type=_Entry)
    return found


def packs_once_done(
    data: DataDirectory, repo: RepoAddress, repository: Repository
) -> dict[str, Path]:
    """Where each pack lies that the repository has after its pending change. It only reads."""
    packs = dict.fromkeys(repository.packs(), repository.pack_directory)
    for directory, entry in pending_changes(data).items():
        if entry.repo == repo:
            kept = {name: place for name, place in packs.items() if name not in entry.drop}
            packs = dict.fromkeys(entry.add, directory) | kept
    return packs


def link_pack(source: Path, name: str, target: Path) -> None:
    for file in (name + suffix for suffix in PACK_SUFFIXES):
        if os.path.exists(f"{source}/{file}"):
            with suppress(FileExistsError):
                os.link(f"{source}/{file}", f"{target}/{file}")


def _carry_out(data: DataDirectory, directory: Path) -> None:
    plan = directory / "entry.json"
    entry = msgspec.json.decode(plan.read_bytes(), type=_Entry) if plan.exists() else None
    if entry and data.wherever(entry.repo).exists():
        packs = data.wherever(entry.repo).pack_directory
        try:
            for name in entry.add:
                link_pack(directory, name, packs)
        except OSError:
            # The process lives on, and nobody may build on half a change.
            _unlink_packs(packs, set(entry.add) - set(entry.had))
            _strike_out(directory)
            raise
        sync_directory(packs)
        _unlink_packs(packs, entry.drop)
    _strike_out(directory)


def _unlink_packs(packs: Path, names: Collection[str]) -> None:
    for suffix in reversed(PACK_SUFFIXES):
        for name in names:
            (packs / f"{name}{suffix}").unlink(missing_ok=True)
    if names:
        sync_directory(packs)


def _strike_out(directory: Path) -> None:
    (directory / "entry.json").unlink(missing_ok=True)
    sync_directory(directory)  # Done again after a power cut, it would undo later changes.
    shutil.rmtree(directory)
