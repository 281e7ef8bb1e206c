"""Mending a damaged repository: keep what is whole, and get the rest as if it were new."""

from collections.abc import Iterable

from purgatorio.actors.care.upkeep import objects_in_use
from purgatorio.actors.flows import Flows, log
from purgatorio.actors.holding.family import Family
from purgatorio.actors.holding.rounds import Rounds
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
            await self._rounds.recover(repo.identifier, [])

    async def install(self, identifier: str, salvaged: Iterable[Salvaged]) -> None:
        for one in salvaged:
            try:
                await self._flows.ask(InstallSalvaged(identifier, one))
            except Failure as failure:
                log.error("a repair failed: %s", failure)
        async with self._rounds.visit(identifier) as round:
            round.recover(one.repo for one in salvaged)
