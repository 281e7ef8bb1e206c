"""Repacks repositories, and tidies the store."""

from collections.abc import Container

from purgatorio.actors.flows import Flows, log
from purgatorio.actors.holding.family import Family
from purgatorio.actors.holding.rounds import Rounds
from purgatorio.messages.base import Failure
from purgatorio.messages.packer import PurgeWithdrawn, Repack
from purgatorio.messages.reports import RepoStatus
from purgatorio.messages.repository import SwapPacks
from purgatorio.nip34.address import Oid, RepoAddress
from purgatorio.nip34.announcement import Announcement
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

    async def sweep(self) -> None:
        flows = self._flows
        self.sweep_after(SWEEP_SECONDS)
        flows.ask(PurgeWithdrawn())
        flows.record(Tidy(flows.wall))  # Former states go first, since each keeps its objects.
        for repo in await flows.read(repositories):
            await self.repack(repo)
        await flows.until(lambda: not self._repacking)

    async def repack(self, repo: RepoAddress) -> None:
        if repo not in self._repacking:
            self._repacking.add(repo)
            try:
                await self._repack(repo)
            except Failure as failure:
                log.warning("could not repack %s: %s", printable(str(repo)), failure)
            finally:
                self._repacking.remove(repo)

    async def _repack(self, repo: RepoAddress) -> None:
        flows = self._flows
        async with self._rounds.visit(repo.identifier, patient=True) as round:
            round.dirty |= round.family.incomplete & {repo}
        began, keep = flows.wall, await self._objects_in_use(round.family)

        repacked = await flows.ask(Repack(repo, keep))

        if repacked is None:
            return
        async with self._rounds.visit(repo.identifier, patient=True) as round:
            # A repository whose state was deleted keeps its objects, in case it is signed again.
            prune = repo.contributor or repo in round.family.hosted(RepoStatus.SERVED)
            try:
                needed = await self._objects_in_use(round.family)
                needed |= await flows.read(former_objects, repo, began)
                prune = prune and needed <= keep and repo not in self._pushing
            except Failure:
                prune = False
            await flows.ask(SwapPacks(repo.identifier, repacked, prune))

    async def _objects_in_use(self, family: Family) -> frozenset[Oid]:
        named = [one.oids for one in family.events.values() if not isinstance(one, Announcement)]
        pushed = [ref.oid for refs in family.pull_refs.values() for ref in refs.values()]
        return (await self._flows.read(pulled_objects, family.identifier)).union(pushed, *named)
