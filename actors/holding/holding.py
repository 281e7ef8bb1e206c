"""The holding half, put together: what follows each round, and what concerns all families."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from functools import partial

from purgatorio.actors.between import Fetching
from purgatorio.actors.flows import Flows
from purgatorio.actors.holding.expiry import Expiry
from purgatorio.actors.holding.intake import Intake, Parking
from purgatorio.actors.holding.pushes import Pushes
from purgatorio.actors.holding.repairs import Repairs
from purgatorio.actors.holding.reports import Reports
from purgatorio.actors.holding.round import Round
from purgatorio.actors.holding.rounds import Rounds
from purgatorio.actors.holding.rules import release, removal
from purgatorio.actors.holding.takedowns import Takedowns
from purgatorio.actors.holding.upkeep import Upkeep
from purgatorio.actors.holding.wanted import wants_of
from purgatorio.messages.base import Failure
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
    def __init__(self, flows: Flows, policy: Policy, fetching: Fetching, repacking: bool) -> None:
        self.rounds = rounds = Rounds(flows, policy, self._round_ended)
        self.pushes = Pushes(flows, rounds)
        self.repairs = Repairs(flows, rounds)
        self.expiry = expiry = Expiry(flows, rounds, fetching, self.pushes.running)
        self.upkeep = Upkeep(flows, rounds, expiry, self.pushes.running, self.repairs.mend)
        self.intake = Intake(flows, policy, rounds, expiry, self.upkeep)
        self.takedowns = Takedowns(flows, policy, rounds, expiry, self.upkeep)
        self.reports = Reports(flows, rounds, fetching, policy.settings)
        self._flows = flows
        self._settings = policy.settings
        self._fetching = fetching
        self._repacking = repacking

    def is_idle(self) -> bool:
        is_working = self.rounds.busy or self.repairs.running or self.expiry.following
        return not (is_working or self._flows.awaits_store())

    async def look(self, identifier: str, at: Collection[RepoAddress] | None = None) -> None:
        async with self.rounds.visit(identifier, patient=True) as round:
            round.look(at)

    def _round_ended(self, round: Round) -> None:
        flows, identifier, aligned = self._flows, round.family.identifier, round.aligned
        for notice in round.notices():
            flows.send(notice)
        self._tell_fetching(round)
        self.expiry.watch_changes(identifier, round.changes)
        self.intake.wake_parked(round)
        if round.aftermath:
            flows.start(self.expiry.follow(round.aftermath))
        for repo in aligned.crowded if self._repacking else ():
            flows.start(self.upkeep.repack(repo))
        for repo, damage in aligned.damaged.items() if self._repacking else ():
            flows.start(self.repairs.mend(repo, damage, round.family))
        if round.newly_lacking:
            flows.set_alarm(flows.after(self._settings.hold_seconds), self._give_up, identifier)
        if aligned.shared and round.family.holds:  # A sibling's objects may complete another.
            flows.start(self.look(identifier, aligned.shared))

    def _tell_fetching(self, round: Round) -> None:
        family, identifier = round.family, round.family.identifier
        is_missing_objects = family.is_missing_objects()
        for event_id, delay in round.arrivals.items():
            brings_sources = isinstance(family.events.get(event_id), Announcement)
            if event_id in family.holds or (brings_sources and is_missing_objects):
                self._fetching.enqueue(identifier, delay)
        if round.newly_lacking:
            self._fetching.enqueue(identifier, SOON)
        # A new pull request waits for its own hunt, and so costs nothing by those beside it.
        adds_requests = (
            isinstance(change, Hold) and isinstance(change.subject, PullRequest)
            for change in round.changes
        )
        if not is_missing_objects:
            if round.looks or round.was_missing_objects:
                self._fetching.want(identifier, None)
        elif round.looks or round.released or not all(adds_requests):
            self._fetching.want(identifier, partial(wants_of, family, self._settings.domains))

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
        """A disk that is still full does not keep the server from starting."""
        self.rounds.occupancy.placeholders = saved.placeholders
        for group in saved.held:
            self.rounds.occupancy.add(group)
        self.upkeep.start()
        with suppress(Failure):
            await self.takedowns.load_policy()
        with suppress(Failure):
            await self.expiry.follow(Aftermath(has_backlog=True))
        lagging: defaultdict[str, list[RepoAddress]] = defaultdict(list)
        for repo in saved.lagging:
            lagging[repo.identifier].append(repo)
        await self._flows.each(lambda name: self.repairs.recover(name, lagging[name]), lagging)
        unfinished = (one.identifier for one in saved.deadlines if one.is_unfinished_work)
        await self._flows.each(self.expiry.review, unfinished)
        await self.expiry.settled()
        for deadline in saved.deadlines:
            self.expiry.watch(deadline)
        for identifier in saved.pending:
            self._fetching.enqueue(identifier, SOON)

    async def serve_stateless(self) -> None:
        async def serve(identifier: str) -> None:
            async with self.rounds.visit(identifier) as round:
                round.apply(release.release_stateless(round.facts()))

        await self._flows.each(serve, await self._with_anything_held())

    async def drop(self, event_id: EventId) -> bool:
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

        self.intake.parking = Parking()
        await self._flows.each(clear, await self._with_anything_held())

    async def _with_anything_held(self) -> list[str]:
        deadlines = await self._flows.read(earliest_deadlines)
        return sorted({*self.rounds.families, *(one.identifier for one in deadlines)})
