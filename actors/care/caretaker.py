"""All that is done for repositories, apart from holding events. It works through rounds too."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import assert_never

from purgatorio.actors.care.repairs import Repairs
from purgatorio.actors.care.upkeep import Upkeep, objects_in_use
from purgatorio.actors.flows import Flows
from purgatorio.actors.holding.holding import Holding
from purgatorio.actors.holding.round import Outcome
from purgatorio.messages import requests as asked
from purgatorio.messages.base import Failure
from purgatorio.messages.notices import PolicyChanged
from purgatorio.messages.packer import Prepare
from purgatorio.messages.repositories import Run
from purgatorio.messages.store import Write
from purgatorio.nostr.nip34.address import Oid
from purgatorio.nostr.nip34.policy import Policy
from purgatorio.store.bans import load_bans, members_so_far
from purgatorio.store.changes import Change, NoteMembers, SetBans


class Caretaker:
    def __init__(self, flows: Flows, policy: Policy, holding: Holding) -> None:
        rounds, expiry = holding.rounds, holding.expiry
        self.repairs = Repairs(flows, rounds)
        self.upkeep = Upkeep(flows, rounds, expiry, holding.pushes.running, self.repairs.mend)
        self._flows = flows
        self._policy = policy
        self._rounds = rounds
        self._expiry = expiry

    async def start(self) -> None:
        """A disk that is still full does not keep the server from starting."""
        self.upkeep.start()
        with suppress(Failure):
            await self.load_policy()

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
                await self._administer(change)
            case asked.WithRepositories(identifier, prepare):
                await self._with_repositories(identifier, prepare)
            case asked.Compact(finish):
                return await self.upkeep.give_back_room(finish)
            case _:
                assert_never(request)
        return None

    async def _administer(self, change: Change) -> None:
        """The store decides what an operator's order hides, and the families follow."""
        aftermath = await self._flows.ask(Write((change,)))
        try:
            if isinstance(change, SetBans):
                await self.load_policy()
        except Failure:  # The order is on disk all the same.
            await self._expiry.follow(aftermath)
            raise
        await self._expiry.follow(aftermath)
        await self._expiry.settled()

    async def load_policy(self) -> None:
        """Members are noted, so that one who is taken off the list is known as a former one."""
        flows, policy = self._flows, self._policy
        policy.bans = await flows.read(load_bans)
        noted = await flows.read(members_so_far)
        policy.members_so_far |= noted
        flows.send(PolicyChanged())
        if policy.members - noted:
            await flows.ask(Write((NoteMembers(policy.members),)))

    async def _with_repositories(
        self, identifier: str, prepare: Callable[[frozenset[Oid]], Callable[[], None]]
    ) -> None:
        await self._expiry.review_next(identifier)  # Refs let go of what is banned first.
        async with self.upkeep.packer_for(None), self._rounds.visit(identifier) as round:
            in_use = await objects_in_use(self._flows, round.family)
            finish = await self._flows.ask(Prepare(partial(prepare, in_use)))
            await self._flows.ask(Run(identifier, finish))
