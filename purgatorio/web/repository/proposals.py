"""Works out a proposal for its reviewer: its versions, its target, and what each would bring."""

import shlex
from bisect import bisect_left
from collections import defaultdict
from itertools import islice

from markupsafe import Markup
from msgspec import Struct

from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId
from purgatorio.nostr.nip34.address import Oid, is_oid
from purgatorio.nostr.nip34.pull_request import NOSTR_REFS
from purgatorio.store.records import history
from purgatorio.web.links import NotFound
from purgatorio.web.repository.ci import CiRun, runs_of
from purgatorio.web.repository.diffs import FileDiff
from purgatorio.web.repository.highlight import MAX_STYLED_BYTES, plain
from purgatorio.web.repository.objects import Commit
from purgatorio.web.repository.threads import (
    MAX_DEPTH,
    Topic,
    is_cover_letter,
    is_revision,
    message_of,
    parent_of,
    revisers,
    title_of,
    topic_of,
)
from purgatorio.web.repository.visit import BRANCHES, PageVisit
from purgatorio.web.served import where

MAX_COMMITS = 100

_MAX_FORMER_STATES = 1000
_MAX_PARENTS_TRIED = 10


class Version(Struct, frozen=True):
    number: int
    event: Event
    """A pull request, an update to one, or what begins a series of patches."""
    patches: list[Event]
    """In order, without a cover letter."""

    @property
    def tip(self) -> str | None:
        return None if self.event.kind == kinds.PATCH else self.event.value("c")


class Changes(Struct, frozen=True):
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


class Patch(Struct, frozen=True):
    event: Event
    title: str
    message: Markup
    files: list[FileDiff] | None


class Review(Struct, frozen=True):
    """One version of a proposal, with what a reviewer needs."""

    versions: list[Version]
    version: Version
    target: str
    changes: Changes | None
    files: list[FileDiff]
    patches: list[Patch]
    runs: list[CiRun]
    more_runs: int
    commands: dict[str, str]


def _target_of(visit: PageVisit, topic: Topic) -> str:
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
    # Within a second, a pull request comes before its update, and then the lowest id is the newest.
    later.sort(key=lambda event: event.id, reverse=True)
    later.sort(key=lambda event: (event.created_at, event.kind))
    return [
        Version(number, event, series_from(event) if event.kind == kinds.PATCH else [])
        for number, event in enumerate([root, *later], 1)
    ]


def _changes_of(visit: PageVisit, topic: Topic, version: Version) -> Changes | None:
    """What `git diff TARGET...` shows while it is open. None if its commit is not here."""
    objects, branch = visit.objects, _target_of(visit, topic)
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
        is_merged = True
        target = _before_merge(visit, branch, target, tip) or declared
        if target is None:
            is_guess = True
            target = objects.commit(tip).first_parent
    base = objects.merge_base(tip, target) if target else None
    own = [tip, f"^{target}"] if target else [tip]

    # The author's `merge-base` could hide commits from the reviewer. So it counts only if the
    # commits before it belong to another proposal, or to a signed branch.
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

    # Going back along the branch, its commits have `tip` up to some point and lack it beyond.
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


def review_of(visit: PageVisit, topic: Topic, versions: list[Version]) -> Review:
    asked = visit.order.query.get("version", str(len(versions)))
    version = next((one for one in versions if str(one.number) == asked), None)
    if version is None:
        raise NotFound(f"The versions go from 1 to {len(versions)}.", asked)
    changes, target = _changes_of(visit, topic, version), _target_of(visit, topic)
    return Review(
        versions,
        version,
        target,
        changes,
        visit.diffs.between(changes.base, changes.tip, changes.paths) if changes else [],
        [patch_of(visit, event) for event in version.patches],
        *runs_of(visit, topic, version.event),
        _commands(visit, topic, version, target, is_latest=version is versions[-1]),
    )


def patch_of(visit: PageVisit, event: Event) -> Patch:
    message = plain(message_of(event)[:MAX_STYLED_BYTES])
    return Patch(event, title_of(event), message, visit.diffs.of_patch(event))


def _commands(
    visit: PageVisit, topic: Topic, version: Version, target: str, is_latest: bool
) -> dict[str, str]:
    """By their labels. ngit knows a proposal only by its first event, and in its latest version."""
    commands, root = {}, topic.root.id
    if is_latest and topic.is_open:
        commands["Check it out with ngit"] = f"ngit pr checkout {root}"
    if version.tip:
        url, ref = visit.order.public.clone_url(visit.repo), NOSTR_REFS + version.event.id
        fetch = shlex.join(["git", "fetch", url, ref])
        commands["Check it out with git alone"] = f"{fetch} && git switch --detach FETCH_HEAD"
    if is_latest and topic.is_open and target in visit.refs:
        steps = [f"ngit pr reopen {root}"] if topic.is_closed_for_ngit else []
        branch = target.removeprefix(BRANCHES)
        # Git would take a leading - or + for an option or for force.
        push = shlex.join(["git", "push", "origin", target if branch[0] in "-+" else branch])
        commands["Merge it, as a maintainer"] = " && ".join([*steps, f"ngit pr merge {root}", push])
    return commands
