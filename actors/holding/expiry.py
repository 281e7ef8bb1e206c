"""Ending what is due: stays that are over, and events that the store has taken out of view.

The database knows each deadline. Memory has one alarm for each identifier, set for its earliest.
"""

from collections.abc import Iterable
from contextlib import suppress

from purgatorio.actors.between import Fetching
from purgatorio.actors.flows import Flows, Promise
from purgatorio.actors.holding.rounds import RETRY_SECONDS, Rounds
from purgatorio.actors.holding.rules import pull_refs, removal
from purgatorio.messages.base import Failure
from purgatorio.messages.store import Write
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.state import State
from purgatorio.store.changes import Aftermath, Change, Hold, JudgeMore, PullRef, Serve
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
        self.following = 0
        self._backlog: Promise[None] | None = None
        """Kept when the store has judged all events."""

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
            if found.ids or found.has_returning:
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
            if found.has_returning:
                round.take_back_returning()
            for event_id, reason in found.taken.items():
                subject, predecessor = family.events.get(event_id), None
                if isinstance(subject, State) and event_id not in family.holds:
                    predecessor = await self._flows.read(state_before, subject, self._flows.wall)
                round.apply(removal.retract(round.facts(), event_id, reason, predecessor))
            facts, pushing = round.facts(), {*self._pushing}
            busy = pushing.union(self._fetching.awaited(identifier))
            for event_id in found.ids:
                round.apply(pull_refs.settle(family, event_id))
                round.apply(removal.expire_event(facts, event_id, busy))
                round.apply(removal.expire_placeholders(facts, event_id, pushing))

    async def follow(self, aftermath: Aftermath) -> None:
        """Do what a write has left to be done."""
        self.following += 1
        try:
            identifiers = set(aftermath.identifiers)
            if aftermath.has_backlog:
                await self._work_off_backlog(identifiers)
            await self._flows.each(self.review_next, sorted(identifiers))
        except Failure:
            left = Aftermath(frozenset(identifiers), has_backlog=True)
            self._flows.set_alarm(self._flows.after(RETRY_SECONDS), self.follow, left)
            raise
        finally:
            self.following -= 1

    async def settled(self) -> None:
        """Following one write leads to others, as when a repository takes its discussion along."""
        if self.following:
            await self._flows.until(lambda: not self.following)

    async def _work_off_backlog(self, identifiers: set[str]) -> None:
        """One batch at a time, so that other writes get their turn."""
        flows = self._flows
        while self._backlog:
            await self._backlog
        self._backlog = done = flows.promise()
        try:
            aftermath = Aftermath(has_backlog=True)
            while aftermath.has_backlog:
                aftermath = await flows.ask(Write((JudgeMore(),)))
                identifiers |= aftermath.identifiers
        finally:
            self._backlog = None
            done.keep(None)
