"""One batch of changes to a family, from the decisions to the disk:

    decide, survey, release, write with dirty marks, align, write as served

An event is served only once its refs are in place. A kill in between leaves the marks.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Protocol

from purgatorio.actors.holding.family import Family
from purgatorio.actors.holding.rules import pull_refs, release, removal, view
from purgatorio.actors.holding.rules.facts import Facts
from purgatorio.git.align import Layout, Plan
from purgatorio.messages.base import R_co, Request
from purgatorio.messages.notices import AnnouncementsChanged, Held, Notice
from purgatorio.messages.packer import CopyObjects
from purgatorio.messages.reports import RepoStatus
from purgatorio.messages.repository import Align, Aligned, Surveyed
from purgatorio.messages.requests import SOON
from purgatorio.messages.store import Read, Write
from purgatorio.nostr.event import Event, EventId, Pubkey
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.git_event import admission_stage
from purgatorio.nostr.nip34.pull_request import NOSTR_REFS
from purgatorio.store import changes as stored
from purgatorio.store import families
from purgatorio.store.changes import (
    Aftermath,
    Change,
    Departure,
    DropPullRef,
    Hold,
    InView,
    PullRef,
    Remove,
    Serve,
    Withdraw,
)
from purgatorio.store.feed import DropReason

BRIEF_LOOK_REQUESTS = 128


class Insist(Protocol):
    async def __call__(self, request: Request[R_co], /) -> R_co:
        """Ask until it works."""


class Round:
    """Its visitors apply their rules' decisions. Afterwards it tells them what came of it."""

    def __init__(self, family: Family, facts: Callable[[], Facts], insist: Insist) -> None:
        self.family, self.facts = family, facts
        self.changes: list[Change] = []
        self.arrivals: dict[EventId, float] = {}
        """The events that are new here, each with the delay before a hunt for it."""
        self.released: dict[EventId, Event] = {}
        self.departed: dict[EventId, Departure] = {}
        self.aftermath = Aftermath()
        """What its writes have left to be done."""
        self.dirty: set[RepoAddress] = set()
        """To be aligned even if nothing about them is decided."""
        self.aligned = Aligned({}, (), (), (), {})
        self.looks = self.recovering = self.newly_lacking = self._judges_all = False
        self.has_returning = False
        """The store has events that the family is to take back."""
        self.was_missing_objects = family.is_missing_objects()
        self._insist = insist
        self._version = family.version
        self._before = view.Before(family.layouts(), family.current_states(), family.teams())
        self._looked_at: set[Pubkey] = set()
        """The authors whose held states are to be judged."""
        self._audiences = self._served_audiences()
        self._to_serve: dict[EventId, Serve] = {}
        self._refs: defaultdict[RepoAddress, dict[EventId, PullRef | None]] = defaultdict(dict)
        """The pull refs to be set. None stands for one that is to go."""

    def apply(self, decisions: Iterable[Change], delay: float = SOON) -> None:
        for change in decisions:
            self._note(change, delay)
            self.facts().occupancy.count(change, self.family)
            self.family.apply(change)

    def look(self, at: Collection[RepoAddress] | None = None) -> None:
        """Objects may have arrived, so judge the held events and not only the new ones.

        A look at some repositories judges their teams' states, and leaves a crowd of pull
        requests to their hunt, which looks at all.
        """
        family = self.family
        self.looks = True
        self._judges_all |= at is None
        teams = frozenset[Pubkey]().union(*(family.maintainers(repo.owner) for repo in at or ()))
        self._looked_at |= teams
        for repo in family.lacking:
            if at is None or not teams.isdisjoint(family.maintainers(repo.owner)):
                self.dirty.add(repo)

    @property
    def announcements_changed(self) -> bool:
        return self.family.version != self._version

    async def carry_out(self) -> None:
        family = self.family
        await self._follow_announcements()
        await self._release()
        shown_last = self._follow_states()
        if self.announcements_changed or self.recovering:
            await self._reach_new_targets()
        dirty = self._to_align()
        await self._write([*self.changes, *self._superseded(), *_marks(dirty, True)])
        if dirty:
            await self._align(dirty)
        turned = family.lacking.keys() ^ family.incomplete
        gaps = [stored.Incomplete(repo, repo in family.lacking) for repo in dirty if repo in turned]
        for gap in gaps:
            family.apply(gap)
        served = sorted(self._to_serve.values(), key=lambda one: admission_stage(one.subject.event))
        last = [*self.aligned.shown, *served, *shown_last, *_marks(dirty, False), *gaps]
        if self.was_missing_objects and not family.is_missing_objects():
            last.append(stored.ForgetAttempts(family.identifier))
        await self._write(last)

    def notices(self) -> Iterator[Notice]:
        holds = self.family.holds
        yield from (Held(holds[new].event) for new in self.arrivals if new in holds)
        if self.announcements_changed:
            yield AnnouncementsChanged(self.family.identifier)

    def _note(self, change: Change, delay: float) -> None:
        match change:
            case Serve(subject) if hold := self.family.holds.get(subject.event.id):
                event = subject.event
                waited = None if event.id in self.arrivals else self.facts().now - hold.arrived
                self.released[event.id] = event
                self._to_serve[event.id] = Serve(subject, waited)
                return
            case Serve(subject):
                self.released[subject.event.id] = subject.event
                self.arrivals[subject.event.id] = delay
            case Hold(subject):
                hold = self.family.holds.get(subject.event.id)
                if hold is None or (hold.dormant and not change.dormant):
                    self.arrivals[subject.event.id] = delay
                    self._take_back(subject.event.id)
            case Remove(event_id) | Withdraw(event_id):
                self._take_back(event_id)
            case PullRef(repo, event_id) | DropPullRef(repo, event_id):
                self._refs[repo][event_id] = change if isinstance(change, PullRef) else None
            case Departure():
                self.departed[change.id] = change
        self.changes.append(change)

    def _take_back(self, event_id: EventId) -> None:
        self.released.pop(event_id, None)
        self._to_serve.pop(event_id, None)

    async def _follow_announcements(self) -> None:
        family, before, removed = self.family, self._before, self.removed()
        if not (self.announcements_changed or self.recovering or self.has_returning or removed):
            return
        self.apply(view.keep_refs_of_the_departed(family, before, removed))
        if self.has_returning or (family.withdrawn and self.announcements_changed):
            arguments = (family.identifier, list(family.withdrawn), self.facts().wall)
            absent = await self._insist(Read.of(families.absent_events, *arguments))
            self.apply(view.bring_back(self.facts(), absent))
        self.apply(view.withdraw_repositories(self.facts()))
        self.apply(view.withdraw_states(family, before, removed))

    def _follow_states(self) -> list[InView]:
        """Return the repositories that come into view with their announcements, in the end."""
        family, before = self.family, self._before
        if family.layouts() is before.layouts and not self.recovering:
            return []
        self.apply(view.keep_refs_of_the_departed(family, before, self.removed()))
        self.apply(view.update_hosts(family, before))
        self.apply(view.withdraw_states(family, before, self.removed()))
        last = []
        for change in view.update_view(family):
            announcement = family.announcements.get(change.repo.owner)
            if announcement and announcement.event.id in self._to_serve:
                family.apply(change)
                last.append(change)
            else:
                self.apply([change])
        return last

    async def _release(self) -> None:
        family, holds = self.family, self.family.holds
        removed = self.removed()
        lost = {repo: removed.get(one.event.id) for repo, one in self._before.states.items()}
        judged_at = None
        while judged_at != family.version:  # A released announcement is a new target.
            judged_at = family.version
            ids = self._to_judge()
            self.apply(release.drop_unwelcome(self.facts(), [holds[i] for i in ids if i in holds]))
            subjects = [holds[i].subject for i in ids if i in holds]
            survey = release.survey_for(family, subjects)
            here = await self._insist(survey) if survey.wanted else Surveyed({})
            self.dirty |= here.damaged & family.layouts().keys()
            self.apply(release.release_states(self.facts(), subjects, here))
            self.apply(release.hold_emptied_repositories(self.facts(), lost))
            self.apply(release.release_announcements(self.facts(), here))
            self.apply(release.release_requests(self.facts(), subjects, here))
        self.apply(removal.drop_unused(family, bool(self.released)))

    def _to_judge(self) -> list[EventId]:
        family, ids = self.family, list(self.arrivals)
        if self.announcements_changed:
            self._judges_all |= self._served_audiences() != self._audiences
            ids += (one for one in family.holds if one not in family.requests)
        if self.looks:
            states = family.held_states.items()
            ids += (one for one, state in states if state.event.pubkey in self._looked_at)
            ids += islice(reversed(family.requests), BRIEF_LOOK_REQUESTS)
            ids += (one for refs in self._refs.values() for one in refs)
        return list(family.holds if self._judges_all else dict.fromkeys(ids))

    async def _reach_new_targets(self) -> None:
        family, before = self.family, {} if self.recovering else self._audiences
        audiences = self._served_audiences().items()
        if any(keys - before.get(repo, frozenset()) for repo, keys in audiences):
            served, refs = await self._insist(
                Read.of(families.served_pull_requests, family.identifier)
            )
            removed = self.removed()
            standing = (request for request in served if request.event.id not in removed)
            self.apply(pull_refs.reach_new_targets(self.facts(), standing, refs))

    def _served_audiences(self) -> dict[RepoAddress, frozenset[Pubkey]]:
        family = self.family
        return {repo: family.maintainers(repo.owner) for repo in family.hosted(RepoStatus.SERVED)}

    def _to_align(self) -> list[RepoAddress]:
        before, after = self._before.layouts, self.family.layouts()
        repos = () if before is after else before.keys() | after.keys()
        changed = (repo for repo in repos if before.get(repo) != after.get(repo))
        with_refs = (repo for repo in self._refs if repo.contributor or repo in after)
        return sorted({*self.dirty, *changed, *with_refs})

    async def _align(self, dirty: list[RepoAddress]) -> None:
        # Only a repository that was in order has nothing to change but what was just decided.
        in_order = () if self.recovering else self._before.layouts.keys() - self.family.incomplete
        afresh = {repo for repo in dirty if repo not in in_order}
        lenders = self._lenders(await self._read_refs(afresh) if afresh else [])
        plans = tuple(self._plan(repo, repo in afresh, lenders) for repo in dirty)
        align = Align(self.family.identifier, plans, self.recovering)
        answer = await self._insist(align)
        while not isinstance(answer, Aligned):
            copied = await self._insist(CopyObjects(answer))
            answer = await self._insist(replace(align, copied=copied))
        self.aligned = answer
        for plan in plans:
            self._note_lacking(plan.repo, plan.layout)

    async def _read_refs(self, repos: set[RepoAddress]) -> list[PullRef]:
        owners = [repo.owner for repo in repos] if all(r.contributor for r in repos) else None
        refs = await self._insist(Read.of(families.pull_refs, self.family.identifier, owners))
        for ref in refs:
            if ref.repo in repos:
                self._refs[ref.repo][ref.id] = ref
        return refs

    def _lenders(self, refs: list[PullRef]) -> list[RepoAddress]:
        """The contributor repositories that may have the commits of the refs to be set."""
        requests = (self.family.requests.get(id) for own in self._refs.values() for id in own)
        places = [repo for one in requests if one for repo in self.family.concerned(one)]
        return sorted({repo for repo in (*places, *(ref.repo for ref in refs)) if repo.contributor})

    def _plan(self, repo: RepoAddress, afresh: bool, lenders: list[RepoAddress]) -> Plan:
        layouts = self.family.layouts()
        refs = {NOSTR_REFS + id: ref.oid if ref else None for id, ref in self._refs[repo].items()}
        if repo.contributor and any(refs.values()):
            return Plan(repo, Layout(None, pull_refs=refs, afresh=True))
        if repo not in layouts:
            return Plan(repo, None)
        maintainers = self.family.maintainers(repo.owner)
        siblings = [other for other in layouts if other != repo]
        partners = tuple(other for other in siblings if other.owner in maintainers)
        others = tuple(other for other in siblings if other.owner not in maintainers)
        layout = replace(layouts[repo], pull_refs=refs, afresh=afresh)
        return Plan(repo, layout, partners, (*others, *lenders))

    def _note_lacking(self, repo: RepoAddress, layout: Layout | None) -> None:
        family = self.family
        known = family.lacking.pop(repo, frozenset())
        if layout and not repo.contributor and (lacking := self.aligned.lacking.get(repo)):
            # Nobody has been promised the commit of a placeholder, or of a held pull request.
            refs = filter(None, self._refs[repo].values())
            tips = {ref.oid for ref in refs if not (ref.is_placeholder or ref.id in family.holds)}
            if promised := lacking & tips.union(layout.state.oids if layout.state else ()):
                family.lacking[repo] = promised
                self.newly_lacking |= not promised <= known

    def _superseded(self) -> Iterator[Change]:
        after, removed = self.family.layouts(), self.removed()
        for repo, old in self._before.states.items():
            new = after[repo].state if repo in after else old
            is_kept = removed.get(old.event.id) in (None, DropReason.BANNED)
            if is_kept and not (new and new.event.id == old.event.id):
                yield stored.Superseded(repo, old.event, self.facts().wall)

    def removed(self) -> dict[EventId, DropReason]:
        return {change.id: change.reason for change in self.changes if isinstance(change, Remove)}

    async def _write(self, changes: list[Change]) -> None:
        if changes:
            self.aftermath |= await self._insist(Write(tuple(changes)))


def _marks(repos: Iterable[RepoAddress], dirty: bool) -> list[Change]:
    return [stored.Mark(repo, dirty) for repo in repos]
