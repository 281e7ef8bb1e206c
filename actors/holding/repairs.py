"""Mending a damaged repository: keep what is whole, and get the rest as if it were new."""

from collections.abc import Iterable

from purgatorio.actors.flows import Flows, log
from purgatorio.actors.holding.family import Family
from purgatorio.actors.holding.rounds import Rounds
from purgatorio.actors.holding.upkeep import objects_in_use
from purgatorio.git.salvage import Salvaged
from purgatorio.messages.base import Failure
from purgatorio.messages.packer import Salvage
from purgatorio.messages.repository import InstallSalvaged
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.text import printable

REST_SECONDS = 600.0
"""Before a repository is salvaged again."""


class Repairs:
    def __init__(self, flows: Flows, rounds: Rounds) -> None:
        self.running = 0
        self._flows = flows
        self._rounds = rounds
        self._resting: dict[RepoAddress, bool] = {}
        """With whether it has been found damaged again since."""

    async def mend(self, repo: RepoAddress, damage: str, family: Family) -> None:
        if repo in self._resting:
            self._resting[repo] = True
            return
        log.error("%s is damaged: %s; saving what is whole", printable(str(repo)), damage)
        self._resting[repo] = False
        self.running += 1
        try:
            keep = await objects_in_use(self._flows, family)
            await self.install(repo.identifier, [await self._flows.ask(Salvage(repo, keep))])
        except Failure as failure:
            log.error("could not repair %s: %s", printable(str(repo)), failure)
        finally:
            self.running -= 1
        await self._flows.sleep(REST_SECONDS)
        if self._resting.pop(repo):
            await self.recover(repo.identifier, [])

    async def install(self, identifier: str, salvaged: Iterable[Salvaged]) -> None:
        for one in salvaged:
            try:
                await self._flows.ask(InstallSalvaged(identifier, one))
            except Failure as failure:
                log.error("a repair failed: %s", failure)
        await self.realign(identifier, [one.repo for one in salvaged])

    async def recover(self, identifier: str, repos: list[RepoAddress]) -> None:
        """Realign. If the disk fails, that goes on in the background until it works."""
        try:
            await self.realign(identifier, repos)
        except Failure:
            self._flows.start(self.realign(identifier, repos, patient=True))

    async def realign(
        self, identifier: str, repos: list[RepoAddress], patient: bool = False
    ) -> None:
        """Take nothing on disk for granted. What is lacking is copied from siblings, or hunted."""
        async with self._rounds.visit(identifier, patient=patient) as round:
            round.family.lacking.clear()
            round.look()
            round.recovering = True
            round.dirty.update(repos, round.family.layouts())
