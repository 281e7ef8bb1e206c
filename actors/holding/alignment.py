"""A round's work on the repositories: which must change, and what they still lack afterwards."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Protocol

from purgatorio.actors.holding.family import Family
from purgatorio.git.align import Layout, Plan
from purgatorio.messages.base import R_co, Request
from purgatorio.messages.packer import CopyObjects
from purgatorio.messages.repository import Align, Aligned
from purgatorio.messages.store import Read
from purgatorio.nip34.address import RepoAddress
from purgatorio.nip34.pull_request import NOSTR_REFS
from purgatorio.nostr.event import EventId
from purgatorio.store.changes import Change, DropPullRef, Incomplete, PullRef
from purgatorio.store.families import pull_refs

PullRefs = dict[EventId, PullRef | None]
"""None stands for a ref that is to go."""


class Insist(Protocol):
    async def __call__(self, request: Request[R_co], /) -> R_co:
        """Ask until it works."""


class Alignment:
    def __init__(self, family: Family, insist: Insist) -> None:
        self.dirty: set[RepoAddress] = set()
        """To be aligned even if nothing about them is decided."""
        self.recovering = False
        self.aligned = Aligned({}, (), shared=False)
        self.newly_lacking = False
        self._family = family
        self._insist = insist
        self._before = family.layouts()
        self._refs: defaultdict[RepoAddress, PullRefs] = defaultdict(dict)

    def to_align(self, changes: Iterable[Change]) -> list[RepoAddress]:
        before, after = self._before, self._family.layouts()
        for change in changes:
            if isinstance(change, PullRef | DropPullRef):
                self._refs[change.repo][change.id] = change if isinstance(change, PullRef) else None
        changed = (repo for repo in {*before, *after} if before.get(repo) != after.get(repo))
        with_refs = (repo for repo in self._refs if repo.contributor or repo in after)
        return sorted({*self.dirty, *changed, *with_refs})

    async def align(self, dirty: list[RepoAddress]) -> list[Change]:
        """Return which repositories have become incomplete, or whole again."""
        family = self._family
        # Only a repository that was in order has nothing to change but what was just decided.
        in_order = () if self.recovering else self._before.keys() - family.incomplete
        afresh = {repo for repo in dirty if repo not in in_order}
        lenders = self._lenders(await self._read_refs(afresh) if afresh else [])
        plans = tuple(self._plan(repo, repo in afresh, lenders) for repo in dirty)
        align = Align(family.identifier, plans, self.recovering)
        answer = await self._insist(align)
        while not isinstance(answer, Aligned):
            copied = await self._insist(CopyObjects(answer))
            answer = await self._insist(replace(align, copied=copied))
        self.aligned = answer
        for plan in plans:
            self._note_lacking(plan)
        changed = (
            repo for repo in dirty if (repo in family.lacking) != (repo in family.incomplete)
        )
        gaps: list[Change] = [Incomplete(repo, repo in family.lacking) for repo in changed]
        for gap in gaps:
            family.apply(gap)
        return gaps

    async def _read_refs(self, repos: set[RepoAddress]) -> list[PullRef]:
        owners = [repo.owner for repo in repos] if all(r.contributor for r in repos) else None
        refs = await self._insist(Read.of(pull_refs, self._family.identifier, owners))
        for ref in refs:
            if ref.repo in repos:
                self._refs[ref.repo][ref.id] = ref
        return refs

    def _lenders(self, stored: list[PullRef]) -> list[RepoAddress]:
        """The contributor repositories that may have the commits of the refs to be set."""
        requests = self._family.requests
        ids = (
            event_id for refs in self._refs.values() for event_id in refs if event_id in requests
        )
        places = [repo for event_id in ids for repo in self._family.concerned(requests[event_id])]
        return sorted({repo for repo in (*places, *(r.repo for r in stored)) if repo.contributor})

    def _plan(self, repo: RepoAddress, afresh: bool, lenders: list[RepoAddress]) -> Plan:
        layouts = self._family.layouts()
        refs = {NOSTR_REFS + id: ref.oid if ref else None for id, ref in self._refs[repo].items()}
        if repo.contributor and any(refs.values()):
            return Plan(repo, Layout(None, pull_refs=refs, afresh=True))
        if repo not in layouts:
            return Plan(repo, None)
        maintainers = self._family.maintainers(repo.owner)
        siblings = [other for other in layouts if other != repo]
        partners = tuple(other for other in siblings if other.owner in maintainers)
        others = tuple(other for other in siblings if other.owner not in maintainers)
        layout = replace(layouts[repo], pull_refs=refs, afresh=afresh)
        return Plan(repo, layout, partners, (*others, *lenders))

    def _note_lacking(self, plan: Plan) -> None:
        family, repo = self._family, plan.repo
        known = family.lacking.pop(repo, frozenset())
        lacking = self.aligned.lacking.get(repo)
        if lacking and plan.layout and not repo.contributor:
            # Nobody has been promised the commit of a placeholder, or of a held pull request.
            refs = filter(None, self._refs[repo].values())
            tips = {ref.oid for ref in refs if not (ref.is_placeholder or ref.id in family.holds)}
            if promised := lacking & tips.union(
                plan.layout.state.oids if plan.layout.state else ()
            ):
                family.lacking[repo] = promised
                self.newly_lacking |= not promised <= known
