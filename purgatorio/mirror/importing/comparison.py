"""How what is served here differs from what the old server had."""

import sys
import time
from collections import Counter
from collections.abc import Iterator

from msgspec import Struct

from purgatorio.actors.system import System
from purgatorio.errors import PurgatorioError, cause_of
from purgatorio.git.repository import Repository
from purgatorio.messages.requests import GetRepositories
from purgatorio.mirror.event_files import SourceItem
from purgatorio.mirror.importing.disk import GitDirectory
from purgatorio.mirror.mirror_run import MirrorRun
from purgatorio.mirror.report import Report, Waiting, classify
from purgatorio.nostr.event import EventId
from purgatorio.nostr.filter import Filter
from purgatorio.store import queries

_NO_CONTRIBUTION = (
    "no pull request here names it; that takes --contributor-repos and the old --domain"
)


class Count(Struct, frozen=True):
    kind: int
    old: int
    here: int
    """Of the old ones."""


class LeftBehind(Struct, frozen=True):
    id: EventId | None
    kind: int | None
    reason: str
    source: str
    line: int | None


class RefDifference(Struct, frozen=True):
    repo: str
    ref: str
    old: str | None
    here: str | None


class DirectoryLeft(Struct, frozen=True):
    path: str
    reason: str


class Comparison(Struct):
    events: list[Count]
    left_behind: list[LeftBehind]
    incomplete: list[str]
    only_here: list[EventId]
    """No difference: nothing is lost, and the sources may have been only a part."""
    repositories: int = 0
    """Those whose refs were compared."""
    refs: list[RefDifference] = []
    directories: list[DirectoryLeft] = []

    @property
    def differences(self) -> int:
        return len([*self.left_behind, *self.refs, *self.directories, *self.incomplete])


def compare(system: System, run: MirrorRun, old: GitDirectory, gaps: list[str]) -> Comparison:
    report, data = classify(system, run), system.data
    given = Counter(entry.event.kind for entry in run.entries.values() if entry.event)
    served = Counter(event.kind for event in report.released)
    with system.reading() as database:
        everything = queries.items(database, Filter.parse({}), int(time.time()), sys.maxsize)
        ids = sorted(one.hex() for _, one in everything)
    comparison = Comparison(
        [Count(kind, given[kind], served[kind]) for kind in sorted(given)],
        list(_left_behind(report, run)),
        [
            *dict.fromkeys(gaps),
            *run.problems(),
            *(f"{repo} lacks objects" for repo in report.damaged),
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


def _left_behind(report: Report, run: MirrorRun) -> Iterator[LeftBehind]:
    def left(entry: SourceItem, reason: str) -> LeftBehind:
        event = run.entries.get(entry.id or "", entry).event
        return LeftBehind(entry.id, event.kind if event else None, reason, entry.source, entry.line)

    yield from (left(entry, entry.problem) for entry in report.rejected)
    yield from (left(run.entries[one.event.id], _why_held(one)) for one in report.held)
    for event in report.ignored:
        said = run.receipts[event.id].message if run.receipts[event.id].reason else ""
        yield left(run.entries[event.id], said or "it is deleted, superseded or ephemeral")


def _why_held(waiting: Waiting) -> str:
    if not waiting.is_own:
        return f"held: it waits for {waiting.behind.id}"
    reason, *details = waiting.behind.findings()
    return f"held: {reason} {'; '.join(details)}".rstrip()
