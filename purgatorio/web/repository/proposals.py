"""Works out a proposal: its versions, its target, and what each version would bring."""

from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass
from itertools import islice

from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId, newest_first
from purgatorio.nostr.nip34.address import Oid, is_oid
from purgatorio.store.records import history
from purgatorio.web.repository.objects import Commit
from purgatorio.web.repository.threads import (
    MAX_DEPTH,
    Topic,
    is_cover_letter,
    is_revision,
    parent_of,
    revisers,
    topic_of,
)
from purgatorio.web.repository.visit import BRANCHES, PageVisit
from purgatorio.web.served import where

MAX_COMMITS = 100

_MAX_FORMER_STATES = 1000
_MAX_PARENTS_TRIED = 10


@dataclass(frozen=True, slots=True)
class Version:
    number: int
    event: Event
    """A pull request, an update to one, or what begins a series of patches."""
    patches: list[Event]
    """In order, without a cover letter."""

    @property
    def tip(self) -> str | None:
        return None if self.event.kind == kinds.PATCH else self.event.value("c")


@dataclass(frozen=True, slots=True)
class Changes:
    """What a version of a pull request brings, or brought."""

    tip: Oid
    base: Oid | None
    paths: set[str]
    """If there are any, the rest of the diff is not the author's work."""
    commits: list[Commit]
    """The newest few, the oldest first."""
    total: int
    builds_on: Oid | None
    """A commit that the target lacks, and whose history is left out."""
    parent: Topic | None
    """The proposal that brings that commit."""
    is_guess: bool


def target_of(visit: PageVisit, topic: Topic) -> str:
    """The branch's full name. It may not exist."""
    named = next(filter(None, (one.value("b") for one in (topic.root, *topic.upgrades))), None)
    return BRANCHES + named.removeprefix(BRANCHES) if named else visit.head


def versions_of(visit: PageVisit, topic: Topic) -> list[Version]:
    """The oldest first."""
    root, authors = topic.root, revisers(visit, topic.root)
    patches = visit.events.load(
        visit.events.descendants([root.id], [kinds.PATCH], authors, MAX_DEPTH)
    )
    following: defaultdict[EventId | None, list[Event]] = defaultdict(list)
    for patch in patches:
        if not is_revision(patch):
            following[parent_of(patch)].append(patch)

    def series_from(first: Event) -> list[Event]:
        """Patches often share a second, so only their links give their order."""
        series, waiting = [], [first]
        while waiting:
            series.append(waiting.pop())
            waiting += following[series[-1].id]
        return [one for one in series if not is_cover_letter(one)]

    updates = visit.events.read(where([kinds.PULL_REQUEST_UPDATE], authors, E=topic.ids))
    later = [*filter(is_revision, patches), *topic.upgrades, *updates]
    later.sort(key=newest_first, reverse=True)
    later.sort(key=lambda event: (event.created_at, event.kind))
    return [
        Version(number, event, series_from(event) if event.kind == kinds.PATCH else [])
        for number, event in enumerate([root, *later], 1)
    ]


def changes_of(visit: PageVisit, topic: Topic, version: Version) -> Changes | None:
    """What `git diff TARGET...` shows while it is open. None if its commit is not here."""
    objects, branch = visit.objects, target_of(visit, topic)
    revision = visit.commit_named(version.tip or "")
    if revision is None:
        return None
    tip = revision.commit
    branch = branch if branch in visit.refs else visit.head
    target = objects.as_commit(visit.refs.get(branch, ""))
    declared = objects.as_commit(version.event.value("merge-base") or "")
    if declared and (declared == tip or not objects.is_under(declared, [tip])):
        declared = None

    is_merged = is_guess = False
    if target and objects.is_under(tip, [target]):
        is_merged, target = True, _before_merge(visit, branch, target, tip) or declared
        if target is None:
            is_guess, target = True, next(iter(objects.commit(tip).parents), None)
    base = objects.merge_base(tip, target) if target else None
    own = [tip, f"^{target}"] if target else [tip]

    # The author says where it begins. That could hide commits, unless somebody answers for them.
    builds_on, parent, paths = None, None, set()
    if declared and not (target and objects.is_under(declared, [target])):
        parent = _proposal_at(visit, declared, topic)
        if parent or (not is_merged and visit.is_signed(declared)):
            own.append(f"^{declared}")
            if base and not objects.is_under(base, [declared]):  # It has merged the target, too.
                paths = objects.touched(own)
            base = builds_on = declared
    commits = objects.log(["--topo-order", *own], MAX_COMMITS)[::-1]
    return Changes(tip, base, paths, commits, objects.count(own), builds_on, parent, is_guess)


def _before_merge(visit: PageVisit, branch: str, now: Oid, tip: Oid) -> Oid | None:
    """Where the branch was before it came to have `tip`, if that can be told."""
    objects = visit.objects

    def lacks_tip(commit: Oid) -> bool:
        return not objects.is_under(tip, [commit])

    line = objects.first_parents(now, without=tip)
    if having := line[: bisect_left(line, True, key=lacks_tip)]:
        before = objects.commit(having[-1]).parents[0]
        if lacks_tip(before):
            return before
    # A fast-forward leaves no trace among the commits, but former states are kept for a while.
    former = islice(history(visit.database, visit.repo), _MAX_FORMER_STATES)
    line = [oid for one in former if is_oid(oid := one.state.value(branch) or "")]
    lacking = line[bisect_left(line, True, key=lacks_tip) :]
    return objects.as_commit(lacking[0]) if lacking else None


def _proposal_at(visit: PageVisit, commit: Oid, but: Topic) -> Topic | None:
    """The oldest other one that has a version with this tip."""
    found = visit.events.find(where(kinds.PULL_REQUESTS, a=visit.coordinates, c=[commit]))
    for event in reversed(visit.events.load(found[-_MAX_PARENTS_TRIED:])):
        topic = topic_of(visit, event.id)
        if topic and topic.root != but.root and event.pubkey in revisers(visit, topic.root):
            return topic
    return None
