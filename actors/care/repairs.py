"""Mending a damaged repository: keep what is whole, and get the rest as if it were new."""

from collections.abc import Collection
from contextlib import suppress

from purgatorio.actors.care.upkeep import objects_in_use
from purgatorio.actors.flows import Flows, log
from purgatorio.actors.holding.rounds import Rounds
from purgatorio.messages.base import Failure
from purgatorio.messages.packer import Salvage
from purgatorio.messages.repositories import InstallSalvaged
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
        """Those salvaged lately, each with whether it has been found damaged again since."""

    async def realign(self, identifier: str, damaged: Collection[RepoAddress]) -> None:
        """Every repair comes here, whoever has found the damage. Raises `Failure`."""
        self.running += 1
        try:
            for repo in damaged:
                await self._salvage(repo)
            async with self._rounds.visit(identifier) as round:
                round.recover(damaged)
        finally:
            self.running -= 1

    async def _salvage(self, repo: RepoAddress) -> None:
        """If this fails, the repository stays damaged, and its siblings are still repaired."""
        flows, identifier = self._flows, repo.identifier
        try:
            family = (await self._rounds.load([identifier]))[identifier]
            salvaged = await flows.ask(Salvage(repo, await objects_in_use(flows, family)))
            await flows.ask(InstallSalvaged(identifier, salvaged))
        except Failure as failure:
            log.error("could not repair %s: %s", printable(str(repo)), failure)

    async def mend(self, repo: RepoAddress, damage: str) -> None:
        """For damage that the engine has met by itself, and may meet again and again."""
        if repo in self._resting:
            self._resting[repo] = True
            return
        log.error("%s is damaged: %s; saving what is whole", printable(str(repo)), damage)
        self._resting[repo] = False
        with suppress(Failure):  # The round has logged it, and goes on trying.
            await self.realign(repo.identifier, [repo])
        await self._flows.sleep(REST_SECONDS)
        if self._resting.pop(repo):
            await self._rounds.recover(repo.identifier, [])
