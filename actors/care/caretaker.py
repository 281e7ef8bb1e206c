"""All that is done for repositories, apart from holding events. It works through rounds too."""

from contextlib import suppress
from typing import assert_never

from purgatorio.actors.care.orders import Orders
from purgatorio.actors.care.repairs import Repairs
from purgatorio.actors.care.upkeep import Upkeep
from purgatorio.actors.flows import Flows
from purgatorio.actors.holding.holding import Holding
from purgatorio.actors.holding.round import Outcome
from purgatorio.messages import requests as asked
from purgatorio.messages.base import Failure
from purgatorio.nostr.nip34.policy import Policy


class Caretaker:
    def __init__(self, flows: Flows, policy: Policy, holding: Holding) -> None:
        rounds, expiry = holding.rounds, holding.expiry
        self.repairs = Repairs(flows, rounds)
        self.upkeep = Upkeep(flows, rounds, expiry, holding.pushes.running, self.repairs.mend)
        self.orders = Orders(flows, policy, rounds, expiry, self.upkeep)
        self._flows = flows

    async def start(self) -> None:
        """A disk that is still full does not keep the server from starting."""
        self.upkeep.start()
        with suppress(Failure):
            await self.orders.load_policy()

    def follow(self, outcome: Outcome) -> None:
        """Aligning a repository shows whether it needs care."""
        for repo in outcome.aligned.crowded:
            self._flows.start(self.upkeep.repack(repo))
        for repo, damage in outcome.aligned.damaged.items():
            self._flows.start(self.repairs.mend(repo, damage))

    async def answer(self, request: asked.ForCare) -> object:
        match request:
            case asked.Realign(identifier, damaged):
                await self.repairs.realign(identifier, damaged)
            case asked.RunUpkeep(crowded, sweep, not_after):
                await self.upkeep.sweep(crowded, sweep, not_after)
            case asked.Administer(change):
                await self.orders.change(change)
            case asked.WithRepositories(identifier, prepare):
                await self.orders.run(identifier, prepare)
            case asked.Compact(finish):
                return await self.upkeep.give_back_room(finish)
            case _:
                assert_never(request)
        return None
