"""A round's work on disk: which repositories must change, and the plan for each."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Protocol

from msgspec.structs import replace

from purgatorio.actors.holding.family import Family
from purgatorio.git.align import Layout, RepoPlan
from purgatorio.messages.base import R_co, Request
from purgatorio.messages.packer import CopyObjects
from purgatorio.messages.repositories import Align, Aligned
from purgatorio.messages.store import Read
from purgatorio.nostr.event import EventId
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.pull_request import NOSTR_REFS
from purgatorio.store import families
from purgatorio.store.changes import Change, DropPullRef, Incomplete, PullRef

_NOTHING_ALIGNED = Aligned({}, (), (), (), {})


class Insist(Protocol):
    async def __call__(self, request: Request[R_co], /) -> R_co:
        """Ask until it works."""


class Alignment:
    def __init__(
        self, family: Family, before: Mapping[RepoAddress, Layout], insist: Insist
    ) -> None:
        self.answer = _NOTHING_ALIGNED
        self.lacks_more = False
        self.included: set[RepoAddress] = set()
        """To be aligned even if nothing about them is decided."""
        self._family = family
        self._before = before
        self._insist = insist
        self._refs: defaultdict[RepoAddress, dict[EventId, PullRef | None]] = defaultdict(dict)
        """The pull refs to be set. None stands for one that is to go."""

    def note(self, change: PullRef | DropPullRef) -> None:
        self._refs[change.repo][change.id] = change if isinstance(change, PullRef) else None

    def requests(self) -> Iterator[EventId]:
        """Those whose refs change."""
        return (event_id for refs in self._refs.values() for event_id in refs)

    def repositories(self) -> list[RepoAddress]:
        """All that are to be aligned, by what has been decided."""
        before, after = self._before, self._family.layouts()
        # The family keeps its layouts until a repository changes, and siblings may be many.
        repos = () if before is after else before.keys() | after.keys()
        changed = (repo for repo in repos if before.get(repo) != after.get(repo))
        with_refs = (repo for repo in self._refs if repo.contributor or repo in after)
        return sorted({*self.included, *self._family.unmade, *changed, *with_refs})

    async def carry_out(
        self, dirty: list[RepoAddress], left_unmade: set[RepoAddress], recovering: bool
    ) -> list[Change]:
        """Return what is to be recorded of it."""
        family = self._family
        behind, family.unmade = family.incomplete | family.unmade, left_unmade
        if not dirty:
            return []
        # A repository that was in order only needs what was just decided. Any other has all its
        # refs set afresh, so its pull refs are read from the store.
        in_order = () if recovering else self._before.keys() - behind
        afresh = {repo for repo in dirty if repo not in in_order}
        lenders = self._lenders(await self._read_refs(afresh))
        plans = tuple(self._plan(repo, repo in afresh, lenders) for repo in dirty)

        align = Align(family.identifier, plans, recovering)
        answer = await self._insist(align)
        while not isinstance(answer, Aligned):  # It needs copies of some siblings' objects first.
            copied = await self._insist(CopyObjects(answer))
            answer = await self._insist(replace(align, copied=copied))
        self.answer = answer

        for plan in plans:
            self._note_lacking(plan.repo, plan.layout)
        gaps = []
        for repo in dirty:
            is_incomplete = repo in family.lacking
            if is_incomplete != (repo in family.incomplete):
                gaps.append(Incomplete(repo, is_incomplete))
                family.apply(gaps[-1])
        return [*answer.shown, *gaps]

    async def _read_refs(self, repos: set[RepoAddress]) -> list[PullRef]:
        if not (repos and self._family.has_had_requests):
            return []
        owners = [repo.owner for repo in repos] if all(r.contributor for r in repos) else None
        refs = await self._insist(Read.of(families.pull_refs, self._family.identifier, owners))
        for ref in refs:
            if ref.repo in repos:
                self.note(ref)
        return refs

    def _lenders(self, refs: list[PullRef]) -> list[RepoAddress]:
        """The contributor repositories that may have the commits of the refs to be set."""
        requests = filter(None, map(self._family.requests.get, self.requests()))
        places = [repo for one in requests for repo in self._family.concerned(one)]
        return sorted({repo for repo in (*places, *(ref.repo for ref in refs)) if repo.contributor})

    def _plan(self, repo: RepoAddress, afresh: bool, lenders: list[RepoAddress]) -> RepoPlan:
        layouts = self._family.layouts()
        refs = {NOSTR_REFS + id: ref.oid if ref else None for id, ref in self._refs[repo].items()}
        if repo.contributor and any(refs.values()):
            return RepoPlan(repo, Layout(None, pull_refs=refs, afresh=True))
        if repo not in layouts:
            return RepoPlan(repo, None)
        maintainers = self._family.maintainers(repo.owner)
        siblings = [other for other in layouts if other != repo]
        partners = tuple(other for other in siblings if other.owner in maintainers)
        others = tuple(other for other in siblings if other.owner not in maintainers)
        layout = Layout(layouts[repo].state, layouts[repo].served, refs, afresh)
        return RepoPlan(repo, layout, partners, (*others, *lenders))

    def _note_lacking(self, repo: RepoAddress, layout: Layout | None) -> None:
        family = self._family
        known = family.lacking.pop(repo, frozenset())
        if layout and not repo.contributor and (lacking := self.answer.lacking.get(repo)):
            # Nobody has been promised the commit of a placeholder, or of a held pull request.
            refs = filter(None, self._refs[repo].values())
            tips = {ref.oid for ref in refs if not (ref.is_placeholder or ref.id in family.holds)}
            if promised := lacking & tips.union(layout.state.oids if layout.state else ()):
                family.lacking[repo] = promised
                self.lacks_more |= not promised <= known
