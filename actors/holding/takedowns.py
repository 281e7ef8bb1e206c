"""Following the operator's bans. The store decides what they hide, and marks it like a deletion."""

from collections.abc import Callable
from functools import partial

from purgatorio.actors.flows import Flows
from purgatorio.actors.holding.expiry import Expiry
from purgatorio.actors.holding.rounds import Rounds
from purgatorio.actors.holding.rules import admission
from purgatorio.actors.holding.upkeep import objects_in_use
from purgatorio.messages.notices import PolicyChanged
from purgatorio.messages.repository import Run
from purgatorio.messages.store import Write
from purgatorio.nostr.nip34.address import Oid
from purgatorio.nostr.nip34.policy import Policy
from purgatorio.store.bans import hidden_identifiers, load_bans, returning_events
from purgatorio.store.changes import Change


class Takedowns:
    def __init__(self, flows: Flows, policy: Policy, rounds: Rounds, expiry: Expiry) -> None:
        self._flows = flows
        self._policy = policy
        self._rounds = rounds
        self._expiry = expiry

    async def change(self, change: Change) -> None:
        marked = await self._flows.ask(Write((change,)))
        await self.follow(sorted(marked))

    async def follow(self, marked: list[str]) -> None:
        flows = self._flows
        self._policy.bans = await flows.read(load_bans)
        flows.send(PolicyChanged())
        await flows.each(self._expiry.review_next, marked)
        await flows.each(self._bring_back, await flows.read(hidden_identifiers, True))

    async def run(self, identifier: str, work: Callable[[frozenset[Oid]], None]) -> None:
        await self._expiry.review_next(identifier)  # Refs let go of what is banned first.
        async with self._rounds.visit(identifier) as round:
            in_use = await objects_in_use(self._flows, round.family)
            await self._flows.ask(Run(identifier, partial(work, in_use)))

    async def _bring_back(self, identifier: str) -> None:
        async with self._rounds.visit(identifier) as round:
            for subject, kept in await self._flows.read(returning_events, identifier):
                round.apply(admission.readmit(round.facts(), subject, kept))
            round.look()
