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
from purgatorio.git.journal import change_packs, link_pack
from purgatorio.git.quarantine import NoRoom, disk_is_full
from purgatorio.git.repository import GUEST_MARK, Repository
from purgatorio.nip34.address import Oid, RepoAddress
from purgatorio.nip34.state import is_branch_or_tag
from purgatorio.settings import Settings

_PACK_OBJECTS = ("pack-objects", "-q", "--non-empty", "--delta-base-offset", "--window-memory=64m")
_STAMP = "repacked"


@dataclass(frozen=True, slots=True)
class Repacked:
    """New packs that together hold every object of `old`."""

    repo: RepoAddress
    path: Path
    old: frozenset[str]
    needed: frozenset[str]
    spare: str | None
    roots: frozenset[Oid]


def repack(
    settings: Settings,
    repo: RepoAddress,
    keep: Iterable[str],
    cancel: Cancel,
    signed: Iterable[str] = (),
    lender: RepoAddress | None = None,
) -> Repacked | None:
    """Build new packs beside the repository. Return None if nothing changed since last time.

    What branches, tags and `signed` reach makes one pack, and the rest a guests' pack. The packs
    of `lender` are shared, and what they hold is not stored again.
    """
    data = DataDirectory(settings.data)
    repository, partner = data.repository(repo), data.repository(lender or repo)
    repository.check_packs()
    old, refs = repository.packs(), repository.refs()
    borrowed = partner.packs() if lender else frozenset()
    roots = repository.present({*keep, *signed, *refs.values()})
    with suppress(FileNotFoundError):
        if borrowed <= old and (repository.path / _STAMP).read_bytes() == _stamp(old, roots):
            return None
    if not old or repository.packs() != old:  # A root may lie in a pack that has just come.
        return None
    if not roots.issuperset(refs.values()):
        raise PurgatorioError("a ref points at a lost object; run `purgatorio verify --repair`")
    if data.free_bytes() - repository.size() < settings.min_free_bytes:
        raise NoRoom(disk_is_full(settings))
    path = data.scratch()
    try:
        branches = {name: oid for name, oid in refs.items() if is_branch_or_tag(name)}
        view = _frozen_view(repository, old, branches, path)
        for name in borrowed:
            link_pack(partner.pack_directory, name, view.pack_directory)
        if not borrowed <= view.packs():
            raise PurgatorioError("its partner's packs changed meanwhile")
        view.check_packs()
        # Git writes a bitmap only for --all, which adds the refs to the roots given.
        options = ("--all",) if borrowed else ("--all", "--write-bitmap-index")
        own = _pack(view, roots.intersection(signed), options, borrowed, cancel)
        guests = _pack(view, roots, ("--revs",), borrowed | own, cancel) if roots else frozenset()
        needed = borrowed | own | guests
        rest = [oid.decode() for oid in _objects(view, old) - _objects(view, needed)]
        spare = _pack(view, rest, (), (), cancel) if rest else frozenset()
        for name in guests | spare:
            (view.pack_directory / f"{name}{GUEST_MARK}").touch()
    except BaseException:
        shutil.rmtree(path, ignore_errors=True)
        raise
    return Repacked(repo, path, old, needed, min(spare, default=None), roots)


def swap(data: DataDirectory, repacked: Repacked, prune: bool) -> None:
    """Put the new packs in place of the old. Only the repository's owner may call this."""
    repository = data.repository(repacked.repo)
    try:
        packs = repository.packs()
        if not repacked.old <= packs:
            return
        # A pack that came since may build on the spare objects.
        prune = prune and packs == repacked.old
        names = [*repacked.needed, *([repacked.spare] if repacked.spare and not prune else [])]
        built = Repository(repacked.path)
        try:
            change_packs(
                data, repacked.repo, [built.pack_directory / n for n in names], repacked.old
            )
        finally:
            if prune and repacked.spare:
                repository.start_epoch()
        for name in repacked.needed - built.guest_packs():  # It may have had that name as a guest.
            (repository.pack_directory / f"{name}{GUEST_MARK}").unlink(missing_ok=True)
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


def _pack(
    view: Repository,
    oids: Iterable[Oid],
    options: tuple[str, ...],
    without: Iterable[str],
    cancel: Cancel,
) -> frozenset[str]:
    """The new pack's name, unless the packs `without` leave nothing for it."""
    options += (*(f"--keep-pack={name}.pack" for name in without), "objects/pack/pack")
    names = run_git(view.path, *_PACK_OBJECTS, *options, stdin=lines(sorted(oids)), cancel=cancel)
    return frozenset(f"pack-{name}" for name in names.decode().split())


def _objects(view: Repository, packs: Iterable[str]) -> set[bytes]:
    found: set[bytes] = set()
    for name in packs:
        with closing(load_pack_index(view.pack_directory / f"{name}.idx", SHA1)) as index:
            found.update(index)
    return found


def _stamp(packs: Iterable[str], roots: Iterable[Oid]) -> bytes:
    return hashlib.sha256(lines(sorted({*packs, *roots}))).hexdigest().encode()
