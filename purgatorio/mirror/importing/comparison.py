"""How what is served here differs from what the old server had."""

import sys
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from purgatorio.actors.system import System
from purgatorio.errors import PurgatorioError, cause_of
from purgatorio.git.repository import Repository
from purgatorio.messages.requests import GetRepositories
from purgatorio.mirror.event_files import Entry
from purgatorio.mirror.importing.disk import GitDirectory
from purgatorio.mirror.outcome import Outcome, Waiting, classify
from purgatorio.mirror.run import MirrorRun
from purgatorio.nostr import kinds
from purgatorio.nostr.event import EventId
from purgatorio.nostr.filter import Filter
from purgatorio.store import queries
from purgatorio.text import count_of

_NO_CONTRIBUTION = (
    "no pull request here names it; that takes --contributor-repos and the old --domain"
)


@dataclass(frozen=True, slots=True)
class Count:
    kind: int
    old: int
    here: int
    """Of the old ones."""


@dataclass(frozen=True, slots=True)
class LeftBehind:
    id: EventId | None
    kind: int | None
    reason: str
    source: str
    line: int | None


@dataclass(frozen=True, slots=True)
class RefDifference:
    repo: str
    ref: str
    old: str | None
    here: str | None


@dataclass(frozen=True, slots=True)
class DirectoryLeft:
    path: str
    reason: str


@dataclass(slots=True)
class Comparison:
    events: list[Count]
    left_behind: list[LeftBehind]
    incomplete: list[str]
    only_here: list[EventId]
    """No difference: nothing is lost, and the sources may have been only a part."""
    repositories: int = 0
    """Those whose refs were compared."""
    refs: list[RefDifference] = field(default_factory=list)
    directories: list[DirectoryLeft] = field(default_factory=list)

    @property
    def differences(self) -> int:
        return len([*self.left_behind, *self.refs, *self.directories, *self.incomplete])


def compare(system: System, run: MirrorRun, old: GitDirectory, gaps: list[str]) -> Comparison:
    outcome, data = classify(system, run), system.data
    given = Counter(entry.event.kind for entry in run.entries.values() if entry.event)
    served = Counter(event.kind for event in outcome.released)
    with system.reading() as database:
        everything = queries.items(database, Filter.parse({}), int(time.time()), sys.maxsize)
        ids = sorted(one.hex() for _, one in everything)
    comparison = Comparison(
        [Count(kind, given[kind], served[kind]) for kind in sorted(given)],
        list(_left_behind(outcome, run)),
        [
            *dict.fromkeys(gaps),
            *run.problems(),
            *(f"{repo} lacks objects" for repo in outcome.damaged),
        ],
        [one for one in ids if one not in run.entries],
    )
    hosted = {info.address for info in system.ask(GetRepositories()) if info.hosted}
    hosted.update(data.contributor_repos())
    for path, repo in old.repositories.items():
        try:
            theirs = _refs(Repository(path))
            if repo is None or repo not in hosted:
                is_guests = repo and repo.contributor
                raise PurgatorioError(_NO_CONTRIBUTION if is_guests else "it has no announcement")
            ours = _refs(data.repository(repo))
        except (OSError, PurgatorioError) as error:
            place = str(path.relative_to(old.root))
            comparison.directories.append(DirectoryLeft(place, cause_of(error)))
            continue
        comparison.repositories += 1
        for ref in sorted({ref for ref, _ in theirs.items() ^ ours.items()}):
            comparison.refs.append(RefDifference(str(repo), ref, theirs.get(ref), ours.get(ref)))
    return comparison


def _refs(repository: Repository) -> dict[str, str]:
    """With `HEAD`, whose value is a branch, unless that is yet to be born."""
    refs, head = repository.refs(), repository.head()
    return refs | {"HEAD": head} if head in refs else refs


def _left_behind(outcome: Outcome, run: MirrorRun) -> Iterator[LeftBehind]:
    def left(entry: Entry, reason: str) -> LeftBehind:
        event = run.entries.get(entry.id or "", entry).event
        return LeftBehind(entry.id, event.kind if event else None, reason, entry.source, entry.line)

    yield from (left(entry, entry.problem) for entry in outcome.rejected)
    yield from (left(run.entries[one.event.id], _why_held(one)) for one in outcome.held)
    for event in outcome.ignored:
        said = run.receipts[event.id].message if run.receipts[event.id].reason else ""
        yield left(run.entries[event.id], said or "it is deleted, superseded or ephemeral")


def _why_held(waiting: Waiting) -> str:
    if not waiting.is_own:
        return f"held: it waits for {waiting.behind.id}"
    missing = [f"missing {oid} for {name}" for name, oid in waiting.missing_refs]
    answers = [f"{source} {answer}" for source, answer in waiting.attempts]
    return "held: " + ("; ".join([*missing, *answers]) if missing else "it waits for its state")


def lines_of(comparison: Comparison) -> Iterator[str]:
    """The comparison, for a person."""
    yield f"{'Kind':>5} {'Old':>9} {'Here':>9}"
    for count in comparison.events:
        yield f"{count.kind:>5} {count.old:>9} {count.here:>9}"
    for left in comparison.left_behind:
        noun = "event" if left.kind is None else kinds.noun(left.kind)
        what = f"{noun} {left.id}" if left.id else "an item"
        where = "" if left.line is None else f" ({left.source}, line {left.line})"
        yield f"Left behind: {what}{where}: {left.reason}"
    for ref in comparison.refs:
        old, here = ref.old or "absent", ref.here or "absent"
        yield f"Ref differs: {ref.repo} {ref.ref} is {old} there, {here} here"
    for directory in comparison.directories:
        yield f"Directory left behind: {directory.path}: {directory.reason}"
    yield from (f"Incomplete: {gap}" for gap in comparison.incomplete)
    if comparison.only_here:
        extra = count_of(len(comparison.only_here), "event")
        yield f"Also served here: {extra} that no source gave; --json lists them"
    events = count_of(sum(count.old for count in comparison.events), "event")
    repositories = "repository" if comparison.repositories == 1 else "repositories"
    verdict = count_of(comparison.differences, "difference")
    yield (
        f"Compared {events} and {comparison.repositories} {repositories}:"
        f" {verdict if comparison.differences else 'no difference'}"
    )
