"""The holding half, put together: what follows each round, and what concerns all families."""

from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import assert_never

from purgatorio.actors.between import Fetching
from purgatorio.actors.flows import Flows
from purgatorio.actors.holding.expiry import Expiry
from purgatorio.actors.holding.intake import Intake
from purgatorio.actors.holding.pushes import Pushes
from purgatorio.actors.holding.round import Outcome
from purgatorio.actors.holding.rounds import Rounds
from purgatorio.actors.holding.rules import release, removal
from purgatorio.actors.holding.wanted import wants_of
from purgatorio.messages import requests as asked
from purgatorio.messages.base import Failure
from purgatorio.messages.notices import AnnouncementsChanged, Held
from purgatorio.messages.requests import SOON
from purgatorio.nostr.event import EventId
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.announcement import Announcement
from purgatorio.nostr.nip34.policy import Policy
from purgatorio.nostr.nip34.pull_request import PullRequest
from purgatorio.store.changes import Aftermath, Hold
from purgatorio.store.deadlines import earliest_deadlines
from purgatorio.store.feed import DropReason
from purgatorio.store.overview import Saved, held_ids


class Holding:
    def __init__(
        self, flows: Flows, policy: Policy, fetching: Fetching, ended: Callable[[Outcome], None]
    ) -> None:
        """`ended` is told of each round."""
        self.rounds = rounds = Rounds(flows, policy, self._round_ended)
        self.pushes = Pushes(flows, rounds)
        self.expiry = Expiry(flows, rounds, fetching, self.pushes.running)
        self.intake = Intake(flows, policy, rounds, self.expiry)
        self._flows = flows
        self._settings = policy.settings
        self._fetching = fetching
        self._ended = ended

    async def answer(self, request: asked.ForHolding) -> object:
        match request:
            case asked.SubmitEvent() | asked.HoldEvent():
                return await self.intake.submit(request)
            case asked.SubmitEvents(submissions):
                return await self._flows.each(self.intake.submit, submissions)
            case asked.DropEvent(event_id):
                return await self._drop(event_id)
            case asked.ServeStateless():
                await self._serve_stateless()
            case asked.HoldPlaceholder(repo, event_id, oid):
                await self.pushes.hold_placeholder(repo, event_id, oid)
            case asked.BeginPush():
                return await self.pushes.begin(request)
            case asked.FinishPush(permit, quarantine):
                await self.pushes.finish(permit, quarantine)
            case asked.AbortPush(permit):
                self.pushes.abort(permit)
            case _:
                assert_never(request)
        return None

    def is_idle(self) -> bool:
        return not (self.rounds.busy or self.expiry.following or self._flows.awaits_store())

    async def look(self, identifier: str, at: Collection[RepoAddress] | None = None) -> None:
        async with self.rounds.visit(identifier, patient=True) as round:
            round.look(at)

    def _round_ended(self, outcome: Outcome) -> None:
        flows, family = self._flows, outcome.family
        identifier = family.identifier
        for event_id in outcome.arrivals:
            if event_id in family.holds:
                flows.send(Held(family.holds[event_id].event))
        if outcome.announcements_changed:
            flows.send(AnnouncementsChanged(identifier))
        self._tell_fetching(outcome)
        self.expiry.watch_changes(identifier, outcome.changes)
        self.intake.wake_parked(outcome)
        if outcome.aftermath:
            flows.start(self.expiry.follow(outcome.aftermath))
        self._ended(outcome)
        if outcome.lacks_more:
            flows.set_alarm(flows.after(self._settings.hold_seconds), self._give_up, identifier)
        if outcome.aligned.shared and family.holds:  # A sibling's objects may complete another.
            flows.start(self.look(identifier, outcome.aligned.shared))

    def _tell_fetching(self, outcome: Outcome) -> None:
        family, identifier = outcome.family, outcome.family.identifier
        is_missing_objects = family.is_missing_objects()
        for event_id, delay in outcome.arrivals.items():
            brings_sources = isinstance(family.events.get(event_id), Announcement)
            if event_id in family.holds or (brings_sources and is_missing_objects):
                self._fetching.enqueue(identifier, delay)
        if outcome.lacks_more:
            self._fetching.enqueue(identifier, SOON)
        # Working out the wants costs by all that is held. So a round that only adds pull requests
        # leaves that to their hunt, or a crowd of them would take quadratic time.
        only_adds_requests = all(
            isinstance(change, Hold) and isinstance(change.subject, PullRequest)
            for change in outcome.changes
        )
        if not is_missing_objects:
            if outcome.has_looked or outcome.was_missing_objects:
                self._fetching.want(identifier, None)
        elif outcome.has_looked or outcome.released or not only_adds_requests:
            wants = partial(wants_of, family, self._settings.domains)
            self._fetching.want(identifier, wants, is_surveyed=outcome.has_surveyed_all)

    async def _give_up(self, identifier: str) -> None:
        """Stop hunting for what repositories lack. Upkeep and the next start try again."""
        if self._fetching.awaited(identifier):
            until = self._flows.after(removal.REPRIEVE_SECONDS)
            self._flows.set_alarm(until, self._give_up, identifier)
            return
        async with self.rounds.visit(identifier, patient=True) as round:
            round.family.lacking.clear()
            round.look()

    async def restore(self, saved: Saved) -> None:
        """Finish what the last run left undone. A disk that is still full does not stop this."""
        with suppress(Failure):
            await self.expiry.follow(Aftermath(has_backlog=True))
        lagging: defaultdict[str, list[RepoAddress]] = defaultdict(list)
        for repo in saved.lagging:
            lagging[repo.identifier].append(repo)
        await self._flows.each(lambda name: self.rounds.recover(name, lagging[name]), lagging)
        unfinished = (one.identifier for one in saved.deadlines if one.is_unfinished_work)
        await self._flows.each(self.expiry.review, unfinished)
        await self.expiry.settled()
        for deadline in saved.deadlines:
            self.expiry.watch(deadline)
        for identifier in saved.pending:
            self._fetching.enqueue(identifier, SOON)

    async def _serve_stateless(self) -> None:
        async def serve(identifier: str) -> None:
            async with self.rounds.visit(identifier) as round:
                round.apply(release.release_stateless(round.facts()))

        await self._flows.each(serve, await self._with_anything_held())

    async def _drop(self, event_id: EventId) -> bool:
        identifier = (await self._flows.read(held_ids, event_id, 1)).get(event_id)
        if identifier is None:
            return False
        async with self.rounds.visit(identifier) as round:
            if is_held := event_id in round.family.holds:
                round.apply(removal.remove(round.family, event_id, DropReason.CLEARED))
        return is_held

    async def clear(self) -> None:
        async def clear(identifier: str) -> None:
            async with self.rounds.visit(identifier, patient=True) as round:
                round.family.lacking.clear()
                round.apply(removal.clear(round.family))

        self.intake.parking.clear()
        await self._flows.each(clear, await self._with_anything_held())

    async def _with_anything_held(self) -> list[str]:
        deadlines = await self._flows.read(earliest_deadlines)
        return sorted({*self.rounds.families, *(one.identifier for one in deadlines)})
