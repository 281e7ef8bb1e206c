"""How a run ends: what became of each event, and what the change feed says has changed."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from enum import StrEnum
from typing import Any

from msgspec import Struct, field, to_builtins
from msgspec.structs import replace

from purgatorio.actors.system import System
from purgatorio.admin.held import HeldEvent, SourceAnswer, report_on
from purgatorio.errors import Reason
from purgatorio.git.command import GitError, run_git
from purgatorio.git.repository import Repository
from purgatorio.messages.reports import Explanation, Receipt, Standing
from purgatorio.messages.requests import Explain
from purgatorio.mirror.event_files import SourceItem
from purgatorio.mirror.ledger import Unseen
from purgatorio.mirror.mirror_run import MirrorRun
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.state import State, is_branch_or_tag, is_legal_ref
from purgatorio.store import feed
from purgatorio.store.lookups import held_events, served_among
from purgatorio.store.records import departures

_NESTED = "git cannot keep it below another ref of the same state"


class Waiting(Struct, frozen=True):
    event: Event
    behind: HeldEvent
    """Its own report, or that of the held event which it needs. Lenders are among the sources."""
    has_lenders: bool

    @property
    def is_own(self) -> bool:
        return self.behind.id == self.event.id


class SkippedRef(Struct, frozen=True):
    """A served state names it, but no git repository can have it."""

    id: EventId
    identifier: str
    ref: str
    reason: str


class ChangeKind(StrEnum):
    CREATED = "created"
    MOVED = "moved"
    FORCED = "forced"
    DELETED = "deleted"


class Update(Struct, frozen=True):
    ref: str
    old: str | None
    new: str | None
    change: ChangeKind


class Changed(Struct, frozen=True):
    repo: RepoAddress
    change: ChangeKind
    """MOVED if it is served both before and after."""
    updates: list[Update]


class RunChanges(Struct):
    repositories: list[Changed] = []
    added: set[str] = set()
    """The ids of the events that have come to be served."""
    removed: int = 0
    """How many events their authors have deleted."""

    def __bool__(self) -> bool:
        return bool(self.repositories or self.added or self.removed)


class Report(Struct):
    released: list[Event] = []
    held: list[Waiting] = []
    rejected: list[SourceItem] = []
    ignored: list[Event] = []
    unsubmitted: int = 0
    """Events that the run was stopped before it had seen through."""
    incomplete: list[str] = []
    """Why there may be events that the run has not seen, or not seen through."""
    damaged: dict[RepoAddress, str] = {}
    mended: dict[RepoAddress, str] = {}
    unseen: list[Unseen] = []
    skipped_refs: list[SkippedRef] = []
    changes: RunChanges = field(default_factory=RunChanges)

    @property
    def is_clean(self) -> bool:
        if any(one.is_alarming for one in self.unseen):
            return False
        return not (self.held or self.rejected or self.incomplete or self.damaged)

    def to_json(self, details: bool) -> dict[str, Any]:
        events = {
            "released": [event.id for event in self.released],
            "held": [
                {
                    "id": waiting.event.id,
                    "identifier": waiting.behind.identifier,
                    "missing": list(waiting.behind.missing),
                    "attempts": [
                        {"url": one.url, "outcome": one.answer} for one in waiting.behind.sources
                    ],
                }
                for waiting in self.held
            ],
            "rejected": [
                {"id": one.id, "line": one.line, "reason": one.problem, "source": one.source}
                for one in self.rejected
            ],
            "ignored": [event.id for event in self.ignored],
        }
        findings = {
            "incomplete": self.incomplete,
            "damaged": [{"repo": str(repo), "problem": why} for repo, why in self.damaged.items()],
            "mended": [{"repo": str(repo), "problem": why} for repo, why in self.mended.items()],
            "unseen": [{"repo": str(one.repo), "source": one.source} for one in self.unseen],
            "skipped_refs": to_builtins(self.skipped_refs),
        }
        if not details:
            return events | {key: found for key, found in findings.items() if found}
        missing_refs = [
            {"id": waiting.event.id, "ref": name, "oid": oid}
            for waiting in self.held
            if waiting.is_own
            for name, oid in waiting.behind.missing_refs.items()
        ]
        changes = [
            {"repo": str(one.repo), "change": one.change, "updates": to_builtins(one.updates)}
            for one in self.changes.repositories
        ]
        return events | findings | {"missing_refs": missing_refs, "changes": changes}


def classify(system: System, run: MirrorRun, held: Iterable[Explanation] | None = None) -> Report:
    """The engine must be at rest. If it had to be stopped for that, pass what it `held` last."""
    held = system.ask(Explain()) if held is None else held
    explained = {one.id: one for one in held if not (one.parked or one.id in run.left_out)}
    report = Report(rejected=list(run.malformed))
    unplaced = []

    def waiting(event: Event, behind: Explanation) -> Waiting:
        answers = run.supply.answers[behind.identifier].copy() if run.supply else {}
        lenders = [SourceAnswer(name, None, answer) for name, answer in answers.items()]
        cause = report_on(behind, event if event.id == behind.id else None)
        return Waiting(event, replace(cause, sources=cause.sources + lenders), bool(lenders))

    with system.reading() as database:
        served = served_among(database, run.entries)
        for event_id, entry in sorted(run.entries.items()):
            event, receipt = entry.event, run.receipts.get(event_id)
            assert event is not None
            if event_id in served:
                report.released.append(event)
            elif event_id in run.left_out:
                report.ignored.append(event)
            elif event_id in explained:
                report.held.append(waiting(event, explained[event_id]))
            elif receipt is None:
                report.unsubmitted += 1
            elif receipt.standing is Standing.PARKED and event.kind != kinds.STATE:
                unplaced.append(event)
            elif problem := _problem(database, receipt):
                report.rejected.append(
                    SourceItem(entry.source, entry.line, None, event_id, problem)
                )
            elif held_events(database, [event_id]):  # It came in as the engine stopped.
                report.unsubmitted += 1
            else:
                report.ignored.append(event)
        report.damaged = run.inspection.problems(database)

    behind = _behind_held(unplaced, explained)
    report.held += [waiting(event, behind[event.id]) for event in unplaced if event.id in behind]
    unrelated = [event for event in unplaced if event.id not in behind]
    if run.is_cut_short:  # What they refer to may not have had its turn.
        report.unsubmitted += len(unrelated)
    else:
        report.ignored = sorted([*report.ignored, *unrelated], key=lambda event: event.id)
    report.rejected.sort(key=lambda entry: (entry.source, entry.line or 0))
    report.mended = run.inspection.mended
    states = (event for event in report.released if event.kind == kinds.STATE)
    report.skipped_refs = [skipped for event in states for skipped in _skipped_refs(event)]
    return report


def _problem(database: sqlite3.Connection, receipt: Receipt) -> str | None:
    """For an event that is neither served nor held. None if it is only superseded or deleted."""
    if receipt.standing is Standing.HELD:
        lapses = (gone.reason for gone in departures(database, receipt.id) if gone.expired)
        return next((f"expired: {reason}" for reason in lapses), None)
    if receipt.accepted or receipt.reason in (Reason.DELETED, Reason.EXPIRED_BEFORE):
        return None
    return receipt.message


def _skipped_refs(event: Event) -> Iterator[SkippedRef]:
    state = State.parse(event)
    kept = {*state.symbolic, *(name for name, _ in state.refs)}
    for name in dict.fromkeys(tag[0] for tag in event.tags if len(tag) > 1):
        # What an annotated tag points at is listed as NAME^{}, and is no ref.
        if is_branch_or_tag(name) and name not in kept and not name.endswith("^{}"):
            reason = _NESTED if is_legal_ref(name) else "git allows no such name"
            yield SkippedRef(event.id, state.identifier, name, reason)


def _behind_held(
    events: list[Event], explained: dict[EventId, Explanation]
) -> dict[str, Explanation]:
    """Which held event each of `events` leads to, through any chain of references."""
    neighbours: defaultdict[str, list[str]] = defaultdict(list)
    for event in events:
        for name in (*event.names[1:], *event.references):
            neighbours[name].append(event.id)
            neighbours[event.id].append(name)
    own = {name for event in events for name in event.names}
    behind = dict(explained)
    for held in explained.values():
        if held.kind == kinds.ANNOUNCEMENT:
            behind[RepoAddress(held.author, held.identifier).coordinate] = held
    queue = list(behind)
    for name in queue:
        for neighbour in neighbours[name]:
            if neighbour in own and neighbour not in behind:
                behind[neighbour] = behind[name]
                queue.append(neighbour)
    return behind


def changes_since(
    system: System, seq: int, before: Set[RepoAddress], after: Set[RepoAddress]
) -> RunChanges:
    """`before` and `after` are the repositories that were served then, and are now."""
    changes = RunChanges()
    moves: defaultdict[RepoAddress, dict[str, feed.RefChange]] = defaultdict(dict)
    with system.reading() as database:
        for entry in _entries_after(database, seq):
            match entry:
                case feed.Released(event):
                    changes.added.add(event.id)
                case feed.Dropped(reason=feed.DropReason.DELETED):
                    changes.removed += 1
                case feed.RefsChanged(repo, updates):
                    for update in updates:
                        first = moves[repo].get(update.ref, update)
                        moves[repo][update.ref] = feed.RefChange(update.ref, first.old, update.new)

    touched = (before ^ after) | (moves.keys() & after)
    for repo in sorted(touched, key=lambda one: (one.identifier, one.owner)):
        net = [move for _, move in sorted(moves[repo].items()) if move.old != move.new]
        if repo in before and repo in after:
            if net:
                judged = [_judged(system.data.repository(repo), move) for move in net]
                changes.repositories.append(Changed(repo, ChangeKind.MOVED, judged))
        else:
            change = ChangeKind.CREATED if repo in after else ChangeKind.DELETED
            refs = [Update(one.ref, one.old, one.new, change) for one in net if one.ref != "HEAD"]
            changes.repositories.append(Changed(repo, change, refs))
    return changes


def _entries_after(database: sqlite3.Connection, seq: int) -> Iterator[object]:
    try:
        page = feed.entries_after(database, seq)
    except feed.FeedGap:  # The run has followed for longer than the feed remembers.
        page = feed.entries_after(database, 0)
    while page:
        yield from page
        page = feed.entries_after(database, page[-1].seq)


def _judged(repository: Repository, move: feed.RefChange) -> Update:
    if move.old is None:
        change = ChangeKind.CREATED
    elif move.new is None:
        change = ChangeKind.DELETED
    elif move.ref == "HEAD" or _fast_forwards(repository, move.ref, move.old, move.new):
        change = ChangeKind.MOVED
    else:
        change = ChangeKind.FORCED
    return Update(move.ref, move.old, move.new, change)


def _fast_forwards(repository: Repository, ref: str, old: str, new: str) -> bool:
    """As git sees it, a tag can only be forced."""
    with suppress(GitError, OSError):
        if not ref.startswith("refs/tags/"):
            run_git(repository.path, "merge-base", "--is-ancestor", old, new)
            return True
    return False
