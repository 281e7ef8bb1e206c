"""The one question about git objects: does something in view reach them?

Taking an event away moves no object, since that would need time and room. Its objects are noted
instead, and are *shut* for as long as no ref and no former state of the repository leads to them.
Git is only asked where something has been taken away.
"""

from collections.abc import Collection, Iterable

from msgspec import Struct

from purgatorio.errors import PurgatorioError
from purgatorio.git.directory import DataDirectory
from purgatorio.git.packs import Damaged
from purgatorio.git.quarantine import Quarantine
from purgatorio.nostr.event import Pubkey
from purgatorio.nostr.nip34.address import Oid, RepoAddress
from purgatorio.nostr.nip34.pull_request import NOSTR_REFS
from purgatorio.store.changes import Hidden
from purgatorio.store.database import ReadPool
from purgatorio.store.families import authors_under, pulled_objects, requests_addressed_to
from purgatorio.store.records import former_objects


class _Taken(Struct, frozen=True):
    tips: frozenset[Oid] = frozenset()
    purged: frozenset[Oid] = frozenset()
    shown: frozenset[Oid] = frozenset()
    """The objects of the repository's refs and former states."""


class Reach(Struct, frozen=True):
    """It may be asked from any thread."""

    data: DataDirectory
    readers: ReadPool

    def is_shut(self, repo: RepoAddress, oids: Iterable[str], signed: Iterable[Oid] = ()) -> bool:
        """Whether any of these objects leads to a shut one. `signed` are about to become refs."""
        repository = self.data.repository(repo)
        asked = set(oids) - repository.ref_table().oids() - set(signed)
        taken = self._taken(repo) if asked else _Taken()
        return self._leads_to(repo, taken, asked, signed)

    def hides_anything(self, repo: RepoAddress) -> bool:
        taken = self._taken(repo)
        return self._leads_to(repo, taken, taken.tips)

    def barred(self, repo: RepoAddress, tips: Collection[Oid]) -> set[Oid]:
        """Those that no pull request may bring back by merely naming them.

        What an author has deleted is not among them: they may well propose the commit again.
        """
        taken = self._taken(repo, but_for=Hidden.DELETED)
        if not self._leads_to(repo, taken, tips):
            return set()
        return {tip for tip in tips if self._leads_to(repo, taken, [tip])}

    def check_guest(self, quarantine: Quarantine, tips: Collection[Oid]) -> None:
        """A guest must bring along all that is banned, and nothing that was purged."""
        repo = quarantine.repo
        taken = self._taken(repo, but_for=Hidden.DELETED)
        if not (taken.tips or taken.purged):
            return
        brought = quarantine.objects()
        reached = quarantine.beyond({*tips, *(brought if quarantine.guest else ())}, taken.shown)
        if purged := reached & taken.purged:
            raise PurgatorioError(f"the operator has removed the commit {min(purged)} for good")
        if self._leads_to(repo, taken, reached - brought):
            raise PurgatorioError("the history is incomplete: it builds on what was taken down")

    def has_nothing_of_its_own(self, copy: RepoAddress, original: Pubkey) -> bool:
        """Whether nothing was proposed to a withdrawn copy, and siblings have all that it needs."""
        if self.data.repository(copy).exists():
            return False
        with self.readers.borrowed() as database:
            named = former_objects(database, copy) | pulled_objects(database, copy.identifier)
            proposed = requests_addressed_to(database, copy)
            others = {original, *authors_under(database, copy.identifier)} - {copy.owner}
        repository = self.data.withdrawn(copy)
        try:
            refs = repository.refs() if repository.exists() else {}
            needed = repository.present(named.union(refs.values()))
        except Damaged:
            return False
        for owner in others:
            sibling = self.data.wherever(RepoAddress(owner, copy.identifier))
            needed -= sibling.whole_and_present(needed)
        return not needed and not any(NOSTR_REFS + one in refs for one in proposed)

    def _taken(self, repo: RepoAddress, but_for: str = "") -> _Taken:
        noted = "SELECT oid, why FROM taken_objects WHERE identifier = ? AND why != ?"
        repository = self.data.wherever(repo)
        with self.readers.borrowed() as database:
            rows = database.execute(noted, (repo.identifier, but_for)).fetchall()
            tips = repository.present(oid for oid, _ in rows)
            purged = frozenset(oid for oid, why in rows if why not in tuple(Hidden))
            if not (tips or purged):
                return _Taken()
            former = former_objects(database, repo, banned_too=False)
        return _Taken(tips, purged, repository.present(former | repository.ref_table().oids()))

    def _leads_to(
        self, repo: RepoAddress, taken: _Taken, oids: Iterable[str], signed: Iterable[Oid] = ()
    ) -> bool:
        if not (tips := taken.tips - taken.shown):
            return False
        repository = self.data.wherever(repo)
        shown = taken.shown | repository.present(signed)
        shut = repository.reached(tips, beyond=shown)
        met = shut and shut & repository.reached(repository.present(oids), beyond=shown)
        # Git looks for shared files only at the edge of the history that it was told to leave out.
        return bool(met) and bool(
            met - repository.not_commits(met) or met - repository.reached(shown)
        )
