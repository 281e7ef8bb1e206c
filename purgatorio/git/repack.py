"""Merging a repository's packs, and dropping what nothing needs."""

import hashlib
import logging
import shutil
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec import Struct

from purgatorio.cancel import Cancel
from purgatorio.errors import PurgatorioError
from purgatorio.git.building import ShareUsedUp, build_packs, workshop
from purgatorio.git.command import lines
from purgatorio.git.directory import DataDirectory
from purgatorio.git.files import replace_file
from purgatorio.git.journal import change_packs, link_pack
from purgatorio.git.packs import objects_in
from purgatorio.git.quarantine import NoRoom, disk_is_full
from purgatorio.git.repository import GUEST_MARK, REPACK_STAMP, Repository
from purgatorio.nostr.nip34.address import Oid, RepoAddress
from purgatorio.nostr.nip34.state import is_branch_or_tag
from purgatorio.settings import Settings
from purgatorio.text import printable

log = logging.getLogger("purgatorio.repository")


class Repacked(Struct, frozen=True):
    """New packs that together hold every object of `old`."""

    repo: RepoAddress
    path: Path
    old: frozenset[str]
    needed: frozenset[str]
    spare: str | None
    roots: frozenset[Oid]

    def swap(self, data: DataDirectory, prune: bool) -> None:
        """Put the new packs in place of the old. Only the repository's owner may call this."""
        repository = data.repository(self.repo)
        try:
            packs = repository.packs()
            if not self.old <= packs:
                return
            # A pack that came since may build on the spare objects.
            prune = prune and packs == self.old
            names = [*self.needed, *([self.spare] if self.spare and not prune else [])]
            built = Repository(self.path)
            try:
                change_packs(data, self.repo, [built.pack_directory / n for n in names], self.old)
            finally:
                if prune and self.spare:
                    repository.start_epoch()
            for name in self.needed - built.guest_packs():  # It may have had that name as a guest.
                (repository.pack_directory / f"{name}{GUEST_MARK}").unlink(missing_ok=True)
            if prune or not self.spare:
                replace_file(repository.path / REPACK_STAMP, _stamp(names, self.roots))
        finally:
            shutil.rmtree(self.path, ignore_errors=True)


def is_due(repository: Repository, settings: Settings) -> bool:
    """On a server, a large history gets its first bitmap at once: clones are slow without."""
    is_crowded = len(repository.packs()) >= settings.max_packs
    return is_crowded or (bool(settings.domain) and repository.awaits_bitmap())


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
    of `lender` are shared, and what they hold is not stored again. Packs that cost too much to
    rebuild are joined as they are.
    """
    data = DataDirectory(settings.data)
    repository, partner = data.repository(repo), data.repository(lender or repo)
    repository.check_packs()
    old, refs = repository.packs(), repository.refs()
    borrowed = partner.packs() if lender else frozenset()
    roots = repository.present({*keep, *signed, *refs.values()})
    with suppress(FileNotFoundError):
        if borrowed <= old and (repository.path / REPACK_STAMP).read_bytes() == _stamp(old, roots):
            return None
    if not old or repository.packs() != old:  # A root may lie in a pack that has just come.
        return None
    if not roots.issuperset(refs.values()):
        raise PurgatorioError("a ref points at a lost object; run `purgatorio verify --repair`")
    if data.free_bytes() - repository.size() < settings.min_free_bytes:
        raise NoRoom(disk_is_full(settings))
    # It is built on the repository as it is now, out of reach of pushes.
    with workshop(data, keep=True) as view:
        _link_packs(repository, old, view)
        view.set_refs({name: oid for name, oid in refs.items() if is_branch_or_tag(name)})
        for name in borrowed:
            link_pack(partner.pack_directory, name, view.pack_directory)
        if not borrowed <= view.packs():
            raise PurgatorioError("its partner's packs changed meanwhile")
        view.check_packs()
        pack = partial(_pack, view, view.size(), cancel)
        # Git writes a bitmap only for --all, which adds the refs to the roots given.
        options = ("--all",) if borrowed else ("--all", "--write-bitmap-index")
        try:
            own = pack(roots.intersection(signed), options, borrowed)
            guests = pack(roots, ("--revs",), borrowed | own) if roots else frozenset()
        except ShareUsedUp:
            log.warning("%s costs too much to repack; joining its packs", printable(str(repo)))
            foreign = (old - borrowed) & repository.guest_packs()
            own = _join(data, view, old - borrowed - foreign, cancel)
            guests = _join(data, view, foreign, cancel)
        needed = borrowed | own | guests
        rest = objects_in(view.pack_directory, old) - objects_in(view.pack_directory, needed)
        try:
            spare = pack(rest, (), ()) if rest else frozenset()
        except ShareUsedUp:
            spare = _join(data, view, old, cancel)
        for name in guests | spare:
            (view.pack_directory / f"{name}{GUEST_MARK}").touch()
    return Repacked(repo, view.path, old, needed, min(spare, default=None), roots)


def _link_packs(source: Repository, packs: Iterable[str], target: Repository) -> None:
    """Without their bitmaps and marks."""
    for name in packs:
        for suffix in (".pack", ".idx"):
            file = f"{name}{suffix}"
            (target.pack_directory / file).hardlink_to(source.pack_directory / file)


def _pack(
    view: Repository,
    stored_bytes: int,
    cancel: Cancel,
    oids: Iterable[Oid],
    options: tuple[str, ...],
    without: Iterable[str],
) -> frozenset[str]:
    """The new pack's name, unless the packs `without` leave nothing for it."""
    kept = (f"--keep-pack={name}.pack" for name in without)
    return build_packs(
        view, view, sorted(oids), *options, *kept, cancel=cancel, stored_bytes=stored_bytes
    )


def _join(
    data: DataDirectory, view: Repository, packs: frozenset[str], cancel: Cancel
) -> frozenset[str]:
    """One pack with all that these hold. Every delta keeps its base, so git only copies."""
    oids = sorted(objects_in(view.pack_directory, packs))
    with workshop(data) as apart:
        _link_packs(view, packs, apart)
        return build_packs(apart, view, oids, "--window=0", "--depth=4095", cancel=cancel)


def _stamp(packs: Iterable[str], roots: Iterable[Oid]) -> bytes:
    return hashlib.sha256(lines(sorted({*packs, *roots}))).hexdigest().encode()
