"""One batch of changes to a family, from the decisions to the disk:

    decide, survey, release, write with dirty marks, align, write as served

An event is served only once its refs are in place. A kill in between leaves the marks.
"""

from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from purgatorio.actors.holding.alignment import Alignment, Insist
from purgatorio.actors.holding.family import Family
from purgatorio.actors.holding.rules import pull_refs, release, removal, view
from purgatorio.actors.holding.rules.facts import Facts
from purgatorio.messages.repositories import Aligned, DiscardCopy, Surveyed
from purgatorio.messages.requests import SOON
from purgatorio.messages.store import Read, Write
from purgatorio.nostr.event import Event, EventId, Pubkey
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.git_event import admission_stage
from purgatorio.store import families
from purgatorio.store.changes import (
    Aftermath,
    Change,
    Departure,
    DropPullRef,
    ForgetAttempts,
    ForgetHistory,
    Hold,
    InView,
    Mark,
    PullRef,
    Remove,
    Serve,
    Stance,
    Superseded,
    Withdraw,
)
from purgatorio.store.feed import DropReason

R = TypeVar("R")

BRIEF_LOOK_REQUESTS = 128


class Outcome(Struct, frozen=True):
    """What came of a round. All of it is on disk."""

    family: Family
    changes: tuple[Change, ...]
    arrivals: Mapping[EventId, float]
    """The events that are new here, each with the delay before a hunt for it."""
    released: Mapping[EventId, Event]
    removed: Mapping[EventId, DropReason]
    refusals: Mapping[EventId, str]
    """Why each held event was refused, or gave way."""
    announcements_changed: bool
    has_looked: bool
    has_surveyed_all: bool
    """Whatever is still missing was looked for on disk in this round."""
    was_missing_objects: bool
    """When the round began."""
    aligned: Aligned
    lacks_more: bool
    """A repository has turned out to lack objects of what is served."""
    aftermath: Aftermath


class Round:
    """Its visitors apply their rules' decisions, and say what else they want done."""

    def __init__(self, family: Family, facts: Callable[[], Facts], insist: Insist) -> None:
        self.family, self.facts = family, facts
        self._insist = insist
        self._before = view.Before.of(family)
        self._alignment = Alignment(family, self._before.layouts, insist)
        self._intents = _Intents()
        self._decided = _Decided()
        self._judged: set[EventId] = set()
        self._absent = frozenset[RepoAddress]()
        self._aftermath = Aftermath()

    # What visitors may ask for.

    def apply(self, decisions: Iterable[Change], delay: float = SOON) -> None:
        """`delay` is the time until a hunt for the events that these bring."""
        for change in decisions:
            self._apply(change, delay)

    def admit(self, rule: Generator[Change, None, R], delay: float) -> R:
        """Like `apply`, for a rule that ends with a verdict."""
        try:
            while True:
                self._apply(next(rule), delay)
        except StopIteration as end:
            verdict: R = end.value
            return verdict

    def look(self, at: Collection[RepoAddress] | None = None) -> None:
        """Objects may have arrived, so judge the held events and not only the new ones.

        A look at some repositories judges their teams' states, and leaves a crowd of pull
        requests to their hunt, which looks at all.
        """
        family, intents = self.family, self._intents
        teams = frozenset[Pubkey]().union(*(family.maintainers(repo.owner) for repo in at or ()))
        intents.looks = True
        intents.judges_all |= at is None
        intents.judges_states_by |= teams
        for repo in family.lacking:
            if at is None or not teams.isdisjoint(family.maintainers(repo.owner)):
                self.realign([repo])

    def realign(self, repos: Iterable[RepoAddress]) -> None:
        """Align these even if nothing about them is decided."""
        self._alignment.included.update(repos)

    def recover(self, repos: Iterable[RepoAddress]) -> None:
        """Take nothing on disk for granted, in these repositories or in the hosted ones."""
        self.family.lacking.clear()
        self.look()
        self.realign([*repos, *self.family.layouts()])
        self._intents.recovers = True

    def take_back_returning(self) -> None:
        """The store has events that may come into view again."""
        self._intents.takes_back = True

    # The round itself.

    async def carry_out(self) -> Outcome:
        family, decided, alignment = self.family, self._decided, self._alignment

        # 1. Work out in memory what follows from the visitors' decisions.
        await self._follow_announcements()
        await self._release()
        shown_last = self._follow_states()
        await self._reach_new_targets()

        # 2. Write all that but the releases, and mark the repositories that now lag behind.
        dirty = alignment.repositories()
        marks = [Mark(repo, dirty=True) for repo in dirty]
        await self._write([*decided.changes, *self._superseded(), *marks])

        # 3. Move their refs. A repository that its first pack is to make keeps its mark instead.
        unmade = self._left_unmade()
        dirty = [repo for repo in dirty if repo not in unmade]
        results = await alignment.carry_out(dirty, unmade, self._intents.recovers)

        # 4. Write the releases, announcements before their states, and clear the marks.
        served = sorted(
            decided.to_serve.values(), key=lambda one: admission_stage(one.subject.event)
        )
        last = [*results, *served, *shown_last, *(Mark(repo, dirty=False) for repo in dirty)]
        if self._before.was_missing_objects and not family.is_missing_objects():
            last.append(ForgetAttempts(family.identifier))
        await self._write(last)

        return Outcome(
            family,
            tuple(decided.changes),
            decided.arrivals,
            decided.released,
            decided.removed,
            decided.refusals,
            announcements_changed=self._announcements_changed(),
            has_looked=self._intents.looks,
            has_surveyed_all=self._has_surveyed_all(),
            was_missing_objects=self._before.was_missing_objects,
            aligned=alignment.answer,
            lacks_more=alignment.lacks_more,
            aftermath=self._aftermath,
        )

    def _apply(self, change: Change, delay: float) -> None:
        facts = self.facts()
        if isinstance(change, PullRef | DropPullRef):
            self._alignment.note(change)
        self._decided.note(change, facts, delay)
        facts.occupancy.count(change, self.family)
        self.family.apply(change)

    def _announcements_changed(self) -> bool:
        return self.family.version != self._before.version

    async def _follow_announcements(self) -> None:
        """When teams change or events are removed, repositories and states leave or return."""
        family, before, intents = self.family, self._before, self._intents
        removed, has_changed = dict(self._decided.removed), self._announcements_changed()
        if not (has_changed or removed or intents.recovers or intents.takes_back):
            return
        self.apply(view.keep_refs_of_the_departed(family, before, removed))
        if intents.takes_back or (family.withdrawn and self._announcements_changed()):
            arguments = (family.identifier, list(family.withdrawn), self.facts().wall)
            absent = await self._insist(Read.of(families.absent_events, *arguments))
            self.apply(view.bring_back(self.facts(), absent))
        self.apply(view.withdraw_repositories(self.facts()))
        self.apply(view.withdraw_states(family, before, removed))
        for copy in view.former_copies(family):
            await self._start_afresh(copy)

    async def _start_afresh(self, copy: Stance) -> None:
        """What a copy had was its original's, so a new announcement must not get it back."""
        is_still_a_copy = self.family.hosts[copy.repo.owner].original is not None
        if copy.followed and not is_still_a_copy:
            discard = DiscardCopy(self.family.identifier, copy.repo, copy.followed)
            if await self._insist(discard):
                self.apply([ForgetHistory(copy.repo)])
        self.apply([replace(copy, followed=None)])

    async def _release(self) -> None:
        """Ask the `RepositoryActor` which objects are here, and release what is whole."""
        family, holds, removed = self.family, self.family.holds, self._decided.removed
        # The repositories that had a state, each with why it was removed, if it was.
        had_states = {repo: removed.get(one.event.id) for repo, one in self._before.states.items()}
        judged_at = None
        # An announcement that is released is a new target, so the rest is judged once more.
        while judged_at != family.version and (holds or had_states):
            judged_at = family.version
            ids = self._to_judge()
            self._judged.update(ids)
            self.apply(release.drop_unwelcome(self.facts(), [holds[i] for i in ids if i in holds]))
            subjects = [holds[i].subject for i in ids if i in holds]
            self.apply(release.drop_unwelcome_places(self.facts(), subjects))
            survey = release.survey_for(self.facts(), subjects)
            here = await self._insist(survey) if survey.wanted else Surveyed({})
            self._absent |= here.absent
            self.realign(here.damaged & family.layouts().keys())
            self.apply(release.release_states(self.facts(), subjects, here))
            self.apply(release.hold_emptied_repositories(self.facts(), had_states))
            self.apply(release.release_announcements(self.facts(), here))
            self.apply(release.release_requests(self.facts(), subjects, here))
        self.apply(removal.drop_unused(family, bool(self._decided.released)))

    def _to_judge(self) -> list[EventId]:
        """The new events, and those held ones for which something may have changed."""
        family, intents, ids = self.family, self._intents, list(self._decided.arrivals)
        if intents.judges_all:
            return list(family.holds)
        if self._announcements_changed():
            has_new_targets = family.audiences() != self._before.audiences
            for event_id, hold in family.holds.items():
                if event_id in family.held_states:
                    is_affected = self._has_new_standing(hold.event.pubkey)
                else:
                    is_affected = has_new_targets or event_id not in family.requests
                if is_affected:
                    ids.append(event_id)
        if intents.looks:
            states = family.held_states.items()
            ids += (one for one, state in states if state.event.pubkey in intents.judges_states_by)
            ids += islice(reversed(family.requests), BRIEF_LOOK_REQUESTS)
            ids += self._alignment.requests()
        return list(dict.fromkeys(ids))

    def _has_surveyed_all(self) -> bool:
        family = self.family
        requests = (event_id for event_id in family.requests if event_id in family.holds)
        waiting = chain(family.held_states, requests)
        return not family.lacking and all(event_id in self._judged for event_id in waiting)

    def _has_new_standing(self, author: Pubkey) -> bool:
        """A stranger's states may be huge, so an announcement elsewhere must not stir them."""
        family, before = self.family, self._before
        if family.maintained_by(author) != before.teams.owners.get(author, []):
            return True
        return {*family.repos_of(author)} != {*before.repos_of(author, family.identifier)}

    def _follow_states(self) -> list[InView]:
        """Follow a change of the current states, or of which repositories are served.

        A repository that comes into view with its announcement must be written together with
        that, once its refs are set. Those changes are returned.
        """
        family, before, removed = self.family, self._before, self._decided.removed
        if family.layouts() is before.layouts and not self._intents.recovers:
            return []
        self.apply(view.keep_refs_of_the_departed(family, before, removed))
        self.apply(view.update_hosts(family, before))
        self.apply(view.withdraw_states(family, before, removed))
        last = []
        for change in view.update_view(family):
            announcement = family.announcements.get(change.repo.owner)
            if announcement and announcement.event.id in self._decided.to_serve:
                family.apply(change)
                last.append(change)
            else:
                self.apply([change])
        return last

    async def _reach_new_targets(self) -> None:
        """A repository that has gained a maintainer gets the refs of what was sent to that key."""
        family, recovers = self.family, self._intents.recovers
        if not (family.has_had_requests and (recovers or self._announcements_changed())):
            return
        before = {} if recovers else self._before.audiences
        if any(keys - before.get(repo, frozenset()) for repo, keys in family.audiences().items()):
            read = Read.of(families.served_pull_requests, family.identifier)
            served, refs = await self._insist(read)
            standing = (one for one in served if one.event.id not in self._decided.removed)
            self.apply(pull_refs.reach_new_targets(self.facts(), standing, refs))

    def _left_unmade(self) -> set[RepoAddress]:
        """Any visitor but an event or a hunt, such as a push, may count on the directory."""
        if not (self._decided.arrivals or self._intents.looks):
            return set()
        new = self._absent.difference(self._before.layouts)
        waiting = (self.family.unmade | new) - self._alignment.included
        return {repo for repo in waiting if release.awaits_first_pack(self.facts(), repo)}

    def _superseded(self) -> Iterator[Change]:
        """A state that is no longer current joins the history, unless it is gone for good.

        A repository's own state leaves the view with it, and keeps its objects meanwhile. One that
        was inherited may have no event to do that.
        """
        after = self.family.layouts()
        for repo, old in self._before.states.items():
            if repo not in after and old.event.sig:
                continue
            new = after[repo].state if repo in after else None
            is_kept = self._decided.removed.get(old.event.id) in (None, DropReason.BANNED)
            if is_kept and not (new and new.event.id == old.event.id):
                yield Superseded(repo, old.event, self.facts().wall)

    async def _write(self, changes: list[Change]) -> None:
        if changes:
            self._aftermath |= await self._insist(Write(tuple(changes)))


class _Intents(Struct):
    """What the visitors have asked for, besides their decisions."""

    looks: bool = False
    judges_all: bool = False
    judges_states_by: frozenset[Pubkey] = frozenset()
    recovers: bool = False
    takes_back: bool = False


class _Decided:
    """The changes so far. The release of a held event is kept apart until its refs are set."""

    def __init__(self) -> None:
        self.changes: list[Change] = []
        self.to_serve: dict[EventId, Serve] = {}
        self.arrivals: dict[EventId, float] = {}
        self.released: dict[EventId, Event] = {}
        self.removed: dict[EventId, DropReason] = {}
        self.refusals: dict[EventId, str] = {}

    def note(self, change: Change, facts: Facts, delay: float) -> None:
        """Call it before the change is applied to the family."""
        holds = facts.family.holds
        match change:
            case Serve(subject) if hold := holds.get(subject.event.id):
                event = subject.event
                waited = None if event.id in self.arrivals else facts.now - hold.arrived
                self.released[event.id] = event
                self.to_serve[event.id] = Serve(subject, waited)
                return
            case Serve(subject):  # It was never held.
                self.released[subject.event.id] = subject.event
                self.arrivals[subject.event.id] = delay
            case Hold(subject):
                hold = holds.get(subject.event.id)
                if hold == change:
                    return
                if hold is None or (hold.dormant and not change.dormant):
                    self.arrivals[subject.event.id] = delay
                    self._unrelease(subject.event.id)
            case Remove(event_id, reason):
                self.removed[event_id] = reason
                self._unrelease(event_id)
            case Withdraw(event_id):
                self._unrelease(event_id)
            case Departure():
                self.refusals[change.id] = change.reason
        self.changes.append(change)

    def _unrelease(self, event_id: EventId) -> None:
        self.released.pop(event_id, None)
        self.to_serve.pop(event_id, None)
