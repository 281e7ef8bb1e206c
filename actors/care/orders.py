"""Following the operator's orders. The store decides what they hide, and families follow."""

from collections.abc import Callable
from functools import partial

from purgatorio.actors.care.upkeep import Upkeep, objects_in_use
from purgatorio.actors.flows import Flows
from purgatorio.actors.holding.expiry import Expiry
from purgatorio.actors.holding.rounds import Rounds
from purgatorio.messages.notices import PolicyChanged
from purgatorio.messages.packer import Prepare
from purgatorio.messages.repository import Run
from purgatorio.messages.store import Write
from purgatorio.nostr.nip34.address import Oid
from purgatorio.nostr.nip34.policy import Policy
from purgatorio.store.bans import load_bans, members_so_far
from purgatorio.store.changes import Change, NoteMembers, SetBans


class Orders:
    def __init__(
        self, flows: Flows, policy: Policy, rounds: Rounds, expiry: Expiry, upkeep: Upkeep
    ) -> None:
        self._flows = flows
        self._policy = policy
        self._rounds = rounds
        self._expiry = expiry
        self._upkeep = upkeep

    async def change(self, change: Change) -> None:
        aftermath = await self._flows.ask(Write((change,)))
        if isinstance(change, SetBans):
            await self.load_policy()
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

    async def run(
        self, identifier: str, prepare: Callable[[frozenset[Oid]], Callable[[], None]]
    ) -> None:
        await self._expiry.review_next(identifier)  # Refs let go of what is banned first.
        async with self._upkeep.packer_for(None), self._rounds.visit(identifier) as round:
            in_use = await objects_in_use(self._flows, round.family)
            finish = await self._flows.ask(Prepare(partial(prepare, in_use)))
            await self._flows.ask(Run(identifier, finish))
