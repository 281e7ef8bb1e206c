"""Ending what is due: stays that are over, and events that their authors have taken back.

The database knows each deadline. Memory has one alarm for each identifier, set for its earliest.
"""

from collections.abc import Iterable
from contextlib import suppress

from purgatorio.actors.between import Fetching
from purgatorio.actors.flows import Flows
from purgatorio.actors.holding.rounds import RETRY_SECONDS, Rounds
from purgatorio.actors.holding.rules import pull_refs, removal
from purgatorio.actors.holding.upkeep import SWEEP_SECONDS
from purgatorio.messages.base import Failure
from purgatorio.nostr.event import Event
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.state import State
from purgatorio.store.changes import Change, Hold, PullRef, Serve, Tidy
from purgatorio.store.deadlines import Deadline, Due, due
from purgatorio.store.families import state_before

_A_MOMENT = 0.0001
"""Rounding may wake us this much before an `expiration`."""


class Expiry:
    def __init__(
        self, flows: Flows, rounds: Rounds, fetching: Fetching, pushing: Iterable[RepoAddress]
    ) -> None:
        self._flows = flows
        self._rounds = rounds
        self._fetching = fetching
        self._pushing = pushing

    def watch(self, deadline: Deadline) -> None:
        flows = self._flows
        if deadline.expires is not None:
            flows.set_alarm_by(deadline.expires, self.review, deadline.identifier)
        if deadline.expiration is not None:
            at = flows.after(deadline.expiration - flows.wall)
            flows.set_alarm_by(at, self.review, deadline.identifier)

    def watch_changes(self, identifier: str, changes: Iterable[Change]) -> None:
        for change in changes:
            match change:
                case Hold(subject, expires=expires):
                    self.watch(Deadline(identifier, expires, subject.event.expiration))
                case Serve(subject):
                    self.watch(Deadline(identifier, None, subject.event.expiration))
                case PullRef(expires=until):
                    self.watch(Deadline(identifier, until, None))

    async def review(self, identifier: str) -> None:
        flows = self._flows
        try:
            found = await flows.read(due, identifier, flows.now, flows.wall + _A_MOMENT)
            self.watch(found.next)
            if found.ids:
                await self._end(identifier, found)
        except Failure:
            flows.set_alarm_by(flows.after(RETRY_SECONDS), self.review, identifier)

    async def review_next(self, identifier: str) -> None:
        """Review it once the changes that are under way have been written."""
        with suppress(Failure):
            async with self._rounds.visit(identifier):
                pass
        await self.review(identifier)

    async def _end(self, identifier: str, found: Due) -> None:
        async with self._rounds.visit(identifier, about=found.ids) as round:
            family = round.family
            for event_id in found.withdrawn:
                subject, predecessor = family.events.get(event_id), None
                if isinstance(subject, State) and event_id not in family.holds:
                    predecessor = await self._flows.read(state_before, subject, self._flows.wall)
                is_banned = event_id in found.banned
                round.apply(removal.retract(round.facts(), event_id, predecessor, is_banned))
            facts, pushing = round.facts(), {*self._pushing}
            busy = pushing.union(self._fetching.awaited(identifier))
            for event_id in found.ids:
                round.apply(pull_refs.settle(family, event_id))
                round.apply(removal.expire_event(facts, event_id, busy))
                round.apply(removal.expire_placeholders(facts, event_id, pushing))

    def watch_discussion(self, event: Event) -> None:
        """One alarm a minute at most, and none for what the daily upkeep will reach first."""
        flows, expiration = self._flows, event.expiration
        if expiration is not None and expiration < flows.wall + SWEEP_SECONDS:
            minute = expiration // 60 + 1
            flows.set_alarm(flows.after(minute * 60 - flows.wall), self._tidy, minute)

    def _tidy(self, _: int) -> None:
        self._flows.record(Tidy(self._flows.wall))
