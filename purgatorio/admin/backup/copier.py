"""Copying repositories out of a directory that is being written to."""

import hashlib
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from purgatorio.admin.verify.differences import compare
from purgatorio.admin.verify.snapshot import HOSTED, WITHDRAWN, repositories_in
from purgatorio.errors import PurgatorioError
from purgatorio.git.align import Layout, apply_layout
from purgatorio.git.command import GitError, lines, run_git
from purgatorio.git.directory import DataDirectory
from purgatorio.git.files import sync_directory
from purgatorio.git.journal import link_pack, packs_once_done
from purgatorio.git.repository import PACK_SUFFIXES, Repository
from purgatorio.git.salvage import readable_refs, unreadable
from purgatorio.nostr.nip34.address import Oid, RepoAddress

_SUSPECT = "copied-from-damage"
_TRIES = 500
_CHECKSUM_BYTES = 20


@dataclass(frozen=True, slots=True)
class Wanted:
    """One repository of a backup. Without a layout it is copied as it is."""

    data: DataDirectory
    repo: RepoAddress
    layout: Layout | None
    promised: frozenset[Oid]
    former: frozenset[Oid]

    @property
    def source(self) -> Repository:
        return self.data.wherever(self.repo)

    def packs(self) -> dict[str, Path]:
        return packs_once_done(self.data, self.repo, self.source)


@dataclass(frozen=True, slots=True)
class Draft:
    repository: Repository
    is_whole: bool


class Copier:
    """Packs are named after their content, so one that the backup has anywhere is only linked."""

    def __init__(self, target: DataDirectory) -> None:
        self.packs = self.bytes = 0
        self._target = target
        self._known = {
            name: repository.pack_directory
            for repository in map(Repository, repositories_in(target, HOSTED, WITHDRAWN))
            if not unreadable(repository)
            for name in repository.packs()
        }

    def draft(self, wanted: Wanted, old: Repository) -> Draft | None:
        """Build the repository in the backup's scratch space. None if `old` is up to date."""
        if self._is_current(old, wanted):
            return None
        draft = Repository(self._target.scratch())
        draft.create()
        draft.path.chmod(self._target.root.stat().st_mode & 0o777)
        refs = readable_refs(wanted.source)
        is_whole = self._copy_packs(wanted, draft)
        # Where no event says what must be there, the refs do.
        tips = draft.present(refs.values()) | wanted.promised if wanted.promised else refs.values()
        kept = frozenset() if unreadable(old) else old.present(wanted.former)
        is_whole = is_whole and _has_history(draft, kept.union(tips))
        if not is_whole:
            (draft.path / _SUSPECT).touch()
            # Damage to the source must not cost the backup its good copy.
            for name in () if unreadable(old) else old.packs():
                link_pack(old.pack_directory, name, draft.pack_directory)
        sync_directory(draft.pack_directory)
        here = draft.present(refs.values())
        draft.set_refs({name: oid for name, oid in refs.items() if oid in here})
        with suppress(FileNotFoundError):
            draft.update({}, head=wanted.source.head())
        if wanted.layout:
            apply_layout(draft, wanted.layout)
        else:
            draft.mark_served()
            with suppress(FileNotFoundError):
                withdrawn_at = wanted.source.path.stat().st_mtime_ns
                os.utime(draft.path, ns=(withdrawn_at, withdrawn_at))
        return Draft(draft, is_whole)

    def _is_current(self, old: Repository, wanted: Wanted) -> bool:
        if (
            old.packs() != wanted.source.packs()
            or unreadable(old)
            or (old.path / _SUSPECT).exists()
        ):
            return False
        if wanted.layout is None:
            return readable_refs(old) == readable_refs(wanted.source)
        is_marked = old.was_served() or not wanted.layout.served
        return is_marked and not compare(old, wanted.layout, wanted.promised)

    def _copy_packs(self, wanted: Wanted, draft: Repository) -> bool:
        """Return whether each was sound."""
        for _ in range(_TRIES):
            # Half-way through a change, a pack may be there without the one that it builds on.
            packs = wanted.packs()
            if packs != wanted.packs():
                time.sleep(0.02)
                continue
            try:
                sound = [name for name in packs if self._fetch(packs[name], name)]
            except FileNotFoundError:  # It was repacked or moved meanwhile.
                continue
            for name in sound:
                link_pack(self._known[name], name, draft.pack_directory)
            return len(sound) == len(packs)
        raise PurgatorioError(f"the packs of {wanted.repo} never stop changing; try again")

    def _fetch(self, directory: Path, name: str) -> bool:
        if name in self._known:
            return True
        copies = self._target.scratch()
        for suffix in PACK_SUFFIXES:
            file = directory / f"{name}{suffix}"
            is_vital = suffix in (".pack", ".idx")  # Git does without the rest.
            if not (is_vital or file.exists()):
                continue
            if _copy_checked(file, copies / file.name):
                self.bytes += (copies / file.name).stat().st_size
            elif is_vital:
                return False
            else:
                (copies / file.name).unlink()
        self._known[name] = copies
        self.packs += 1
        return True


def _copy_checked(source: Path, target: Path) -> bool:
    """Each of a pack's files ends in the checksum of the rest. Return whether that holds."""
    digest, tail = hashlib.sha1(), b""
    with source.open("rb") as original, target.open("wb") as copy:
        while chunk := original.read(1 << 20):
            copy.write(chunk)
            tail += chunk
            digest.update(tail[:-_CHECKSUM_BYTES])
            tail = tail[-_CHECKSUM_BYTES:]
        copy.flush()
        os.fsync(copy.fileno())
    target.chmod(0o444)
    return digest.digest() == tail


def _has_history(repository: Repository, tips: frozenset[Oid]) -> bool:
    if repository.present(tips) != tips:
        return False
    try:
        walk = ("rev-list", "--objects", "--quiet", "--stdin")
        run_git(repository.path, *walk, stdin=lines(sorted(tips)))
    except GitError:
        return False
    return True
