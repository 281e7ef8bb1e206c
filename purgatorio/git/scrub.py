"""Dropping objects at once, whatever upkeep would wait for."""

import shutil
from collections.abc import Iterable

from purgatorio.git.command import lines, run_git
from purgatorio.git.directory import DataDirectory
from purgatorio.git.files import sync_directory
from purgatorio.git.journal import link_pack
from purgatorio.git.repository import GUEST_MARK, Repository
from purgatorio.nostr.nip34.address import Oid
from purgatorio.nostr.nip34.state import is_branch_or_tag

_PACK = ("pack-objects", "-q", "--non-empty", "--revs", "--delta-base-offset")


def scrub(
    data: DataDirectory, repository: Repository, signed: Iterable[Oid], keep: Iterable[Oid]
) -> None:
    """Leave what refs, `signed` and `keep` reach. Only the repository's owner may call this.

    After a kill it must be done again: until then, an object may lack its history.
    """
    repository.check_packs()
    refs, new = repository.refs(), Repository(data.scratch())
    branches = (oid for name, oid in refs.items() if is_branch_or_tag(name))
    own = repository.present({*branches, *signed})
    guests = repository.present({*refs.values(), *keep}) - own
    try:
        new.create()
        for roots in ([*own], [*guests, *(f"^{oid}" for oid in own)]):
            before = new.packs()
            run_git(repository.path, *_PACK, str(new.pack_directory / "pack"), stdin=lines(roots))
        for name in new.packs() - before:
            (new.pack_directory / f"{name}{GUEST_MARK}").touch()
        for name in new.packs():
            link_pack(new.pack_directory, name, repository.pack_directory)
        sync_directory(repository.pack_directory)
        repository.start_epoch()
        wanted = new.packs()
        for file in sorted(repository.pack_directory.iterdir()):  # An index goes before its pack.
            if file.stem not in wanted:
                file.unlink()
        sync_directory(repository.pack_directory)
    finally:
        shutil.rmtree(new.path, ignore_errors=True)


def refs_reaching(repository: Repository, tips: Iterable[Oid]) -> dict[str, bool]:
    """Each with whether it reaches a tip that no branch or tag does."""
    here = repository.present(tips)
    walk = ("rev-list", "--stdin", "--not", "--branches", "--tags")
    stray = here & set(run_git(repository.path, *walk, stdin=lines([*here])).decode().split())
    holding = _containing(repository, stray)
    return {name: name in holding for name in sorted(_containing(repository, here))}


def _containing(repository: Repository, here: frozenset[Oid]) -> set[str]:
    commits = sorted(here - repository.not_commits(here))
    found = {name for name, oid in repository.refs().items() if oid in here}
    for start in range(0, len(commits), 500):
        options = (f"--contains={oid}" for oid in commits[start : start + 500])
        listing = run_git(repository.path, "for-each-ref", "--format=%(refname)", *options)
        found.update(listing.decode(errors="replace").split("\n")[:-1])
    return found
