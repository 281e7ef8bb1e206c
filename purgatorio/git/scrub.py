"""Dropping objects at once, whatever upkeep would wait for.

Only the packs that hold some are written anew, so the cost follows what goes, and packs that
repositories share stay shared.
"""

from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from purgatorio.cancel import Cancel
from purgatorio.git.building import build_packs
from purgatorio.git.command import run_git
from purgatorio.git.directory import DataDirectory
from purgatorio.git.journal import change_packs
from purgatorio.git.packs import objects_in
from purgatorio.git.repository import GUEST_MARK, Repository
from purgatorio.nostr.nip34.address import Oid, RepoAddress


class Scrubbed(Struct, frozen=True):
    repo: RepoAddress
    add: list[Path]
    drop: list[str]

    def install(self, data: DataDirectory) -> None:
        """Only the repository's owner may call this, and nothing may have been released since."""
        repository = data.wherever(self.repo)
        if self.drop and repository.exists():
            repository.start_epoch()
            change_packs(data, self.repo, self.add, self.drop)


class Scrubber:
    """Builds the new packs in `target`, beside the repositories."""

    def __init__(self, data: DataDirectory, target: Repository) -> None:
        self._data = data
        self._target = target
        self._built: dict[tuple[str, frozenset[Oid]], list[Path]] = {}

    def scrub(self, repo: RepoAddress, keep: Iterable[Oid]) -> Scrubbed:
        """Leave what refs and `keep` reach."""
        repository = self._data.wherever(repo)
        repository.check_packs()
        packs = repository.packs()
        needed = repository.reached(repository.present({*repository.refs().values(), *keep}))
        scrubbed = Scrubbed(repo, [], [])
        for name in sorted(packs):
            objects = objects_in(repository.pack_directory, [name])
            if doomed := objects - needed:
                if (name, doomed) not in self._built:
                    self._built[name, doomed] = self._pack(repository, name, objects - doomed)
                scrubbed.add.extend(self._built[name, doomed])
                scrubbed.drop.append(name)
        return scrubbed

    def _pack(self, repository: Repository, old: str, oids: frozenset[Oid]) -> list[Path]:
        made = build_packs(
            repository, self._target, sorted(oids), "--window-memory=16m", cancel=Cancel()
        )
        packs = [self._target.pack_directory / name for name in made]
        if old in repository.guest_packs():
            for pack in packs:
                pack.with_suffix(GUEST_MARK).touch()
        return packs


def commits_beyond(repository: Repository, tips: Iterable[Oid], kept: Iterable[Oid]) -> set[Oid]:
    """The commits that `tips` lead to, and `kept` do not."""
    return set(repository.walk(repository.present(tips), repository.present(kept)))


def refs_reaching(repository: Repository, tips: Iterable[Oid]) -> dict[str, bool]:
    """Each with whether it reaches a tip that no branch or tag does."""
    here = repository.present(tips)
    stray = here & commits_beyond(repository, here, repository.branches_and_tags().values())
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
