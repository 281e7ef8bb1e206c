"""Repacks repositories, and tidies the store."""

from collections.abc import Container, Iterable

from purgatorio.actors.flows import Flows, log
from purgatorio.actors.holding.family import Family
from purgatorio.actors.holding.rounds import Rounds
from purgatorio.messages.base import Failure
from purgatorio.messages.packer import PurgeWithdrawn, Repack
from purgatorio.messages.reports import RepoStatus
from purgatorio.messages.repository import SwapPacks
from purgatorio.nostr.nip34.address import Oid, RepoAddress
from purgatorio.nostr.nip34.announcement import Announcement
from purgatorio.store.changes import Tidy
from purgatorio.store.families import pulled_objects
from purgatorio.store.overview import repositories
from purgatorio.store.records import former_objects
from purgatorio.text import printable

FIRST_SWEEP_SECONDS = 3600.0
SWEEP_SECONDS = 24 * 3600.0


class Upkeep:
    def __init__(self, flows: Flows, rounds: Rounds, pushing: Container[RepoAddress]) -> None:
        self._flows = flows
        self._rounds = rounds
        self._pushing = pushing
        self._repacking: set[RepoAddress] = set()

    def sweep_after(self, seconds: float) -> None:
        self._flows.set_alarm(self._flows.after(seconds), Upkeep.sweep, self)

    async def sweep(self, crowded: Iterable[RepoAddress] = (), everything: bool = True) -> None:
        flows = self._flows
        self.sweep_after(SWEEP_SECONDS)
        flows.ask(PurgeWithdrawn())
        flows.record(Tidy(flows.wall))  # Former states go first, since each keeps its objects.
        for repo in crowded:
            await self.repack(repo)
        if everything:
            for repo in await flows.read(repositories):
                await self.repack(repo, crowded=False)
        await flows.until(lambda: not self._repacking)

    async def repack(self, repo: RepoAddress, crowded: bool = True) -> None:
        """Siblings that show one state share the packs of its author's, so that goes first."""
        family = (await self._rounds.load([repo.identifier]))[repo.identifier]
        lender = _lender_of(family, repo)
        if lender in self._repacking or (lender != repo and not crowded):
            return
        self._repacking.add(lender)
        borrowers = (one for one in family.layouts() if _lender_of(family, one) == lender)
        try:
            for one in dict.fromkeys([lender, *borrowers]):
                await self._repack_or_examine(one, lender if one != lender else None)
        finally:
            self._repacking.remove(lender)

    async def _repack_or_examine(self, repo: RepoAddress, lender: RepoAddress | None) -> None:
        try:
            await self._repack(repo, lender)
        except Failure as failure:
            log.warning("could not repack %s: %s", printable(str(repo)), failure)
            async with self._rounds.visit(repo.identifier, patient=True) as round:
                round.dirty |= round.family.layouts().keys() & {repo}  # Aligning finds damage.

    async def _repack(self, repo: RepoAddress, lender: RepoAddress | None) -> None:
        flows = self._flows
        async with self._rounds.visit(repo.identifier, patient=True) as round:
            round.dirty |= round.family.incomplete & {repo}
        family, began = round.family, flows.wall
        states = filter(
            None, [family.current_state(repo.owner), *family.held_states_for(repo.owner)]
        )
        signed = frozenset(oid for state in states for oid in state.oids if not repo.contributor)
        keep = await objects_in_use(flows, family)

        repacked = await flows.ask(Repack(repo, keep, signed, lender))

        if repacked is None:
            return
        async with self._rounds.visit(repo.identifier, patient=True) as round:
            # A repository whose state was deleted keeps its objects, in case it is signed again.
            prune = repo.contributor or repo in round.family.hosted(RepoStatus.SERVED)
            try:
                needed = await objects_in_use(flows, round.family)
                needed |= await flows.read(former_objects, repo, began)
                prune = prune and needed <= keep and repo not in self._pushing
            except Failure:
                prune = False
            await flows.ask(SwapPacks(repo.identifier, repacked, prune))


async def objects_in_use(flows: Flows, family: Family) -> frozenset[Oid]:
    named = [one.oids for one in family.events.values() if not isinstance(one, Announcement)]
    pushed = [ref.oid for refs in family.pull_refs.values() for ref in refs.values()]
    return (await flows.read(pulled_objects, family.identifier)).union(pushed, *named)


def _lender_of(family: Family, repo: RepoAddress) -> RepoAddress:
    layouts = family.layouts()
    state = layouts[repo].state if repo in layouts else None
    authors = family.host(state.event.pubkey).repo if state else repo
    return authors if authors in layouts and layouts[authors].state is state else repo
