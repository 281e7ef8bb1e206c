"""Merging a repository's packs, and dropping what nothing needs."""

import hashlib
import shutil
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from dulwich.object_format import SHA1
from dulwich.pack import load_pack_index

from purgatorio.cancel import Cancel
from purgatorio.errors import PurgatorioError
from purgatorio.git.command import lines, run_git
from purgatorio.git.directory import DataDirectory
from purgatorio.git.files import replace_file
from purgatorio.git.journal import change_packs
from purgatorio.git.quarantine import NoRoom, disk_is_full
from purgatorio.git.repository import Repository
from purgatorio.nip34.address import Oid, RepoAddress
from purgatorio.settings import Settings

_PACK_OBJECTS = ("pack-objects", "--quiet", "--delta-base-offset", "--window-memory=64m")
_STAMP = "repacked"


@dataclass(frozen=True, slots=True)
class Repacked:
    """Two new packs that together hold every object of `old`."""

    repo: RepoAddress
    path: Path
    old: frozenset[str]
    needed: str | None
    spare: str | None
    roots: frozenset[Oid]


def repack(
    settings: Settings, repo: RepoAddress, keep: Iterable[str], cancel: Cancel
) -> Repacked | None:
    """Build new packs beside the repository. Return None if nothing changed since last time."""
    data = DataDirectory(settings.data)
    repository = data.repository(repo)
    old = repository.packs()
    refs = repository.refs()
    roots = repository.present({*keep, *refs.values()})
    with suppress(FileNotFoundError):
        if (repository.path / _STAMP).read_bytes() == _stamp(old, roots):
            return None
    if not old or repository.packs() != old:  # A root may lie in a pack that has just come.
        return None
    if not roots.issuperset(refs.values()):
        raise PurgatorioError("a ref points at a lost object; run `purgatorio verify --repair`")
    if data.free_bytes() - repository.size() < settings.min_free_bytes:
        raise NoRoom(disk_is_full(settings))
    path = data.scratch()
    try:
        view = _frozen_view(repository, old, refs, path)
        # Git writes a bitmap only for --all, which adds the refs to the roots given.
        options = ("--all", "--write-bitmap-index")
        needed = _pack(view, sorted(roots), options, cancel) if roots else None
        rest = _objects(view, old) - _objects(view, [needed] if needed else [])
        spare = _pack(view, [oid.decode() for oid in rest], (), cancel) if rest else None
    except BaseException:
        shutil.rmtree(path, ignore_errors=True)
        raise
    return Repacked(repo, path, old, needed, spare, roots)


def swap(data: DataDirectory, repacked: Repacked, prune: bool) -> None:
    """Put the new packs in place of the old. Only the repository's owner may call this."""
    repository = data.repository(repacked.repo)
    try:
        packs = repository.packs()
        if not repacked.old <= packs:
            return
        # A pack that came since may build on the spare objects.
        prune = prune and packs == repacked.old
        names = [name for name in (repacked.needed, None if prune else repacked.spare) if name]
        built = Repository(repacked.path).pack_directory
        try:
            change_packs(data, repacked.repo, [built / name for name in names], repacked.old)
        finally:
            if prune and repacked.spare:
                repository.start_epoch()
        if prune or not repacked.spare:
            replace_file(repository.path / _STAMP, _stamp(names, repacked.roots))
    finally:
        shutil.rmtree(repacked.path, ignore_errors=True)


def _frozen_view(
    repository: Repository, packs: Iterable[str], refs: dict[str, Oid], path: Path
) -> Repository:
    """The repository as it is now, out of reach of pushes. Git's temporary files go there too."""
    view = Repository(path)
    view.create()
    for name in packs:
        for suffix in (".pack", ".idx"):
            file = f"{name}{suffix}"
            (view.pack_directory / file).hardlink_to(repository.pack_directory / file)
    view.set_refs(refs)
    return view


def _pack(view: Repository, oids: list[Oid], options: tuple[str, ...], cancel: Cancel) -> str:
    base = "objects/pack/pack"
    name = run_git(view.path, *_PACK_OBJECTS, *options, base, stdin=lines(oids), cancel=cancel)
    return f"pack-{name.decode().strip()}"


def _objects(view: Repository, packs: Iterable[str]) -> set[bytes]:
    found: set[bytes] = set()
    for name in packs:
        with closing(load_pack_index(view.pack_directory / f"{name}.idx", SHA1)) as index:
            found.update(index)
    return found


def _stamp(packs: Iterable[str], roots: Iterable[Oid]) -> bytes:
    return hashlib.sha256(lines(sorted({*packs, *roots}))).hexdigest().encode()
