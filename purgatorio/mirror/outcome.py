"""What became of each event of a mirror run, read from the engine as it stands at the end."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from purgatorio.actors.system import System
from purgatorio.errors import Reason
from purgatorio.messages.reports import Activity, Explanation, Receipt, SourceReport, Standing
from purgatorio.messages.requests import Explain
from purgatorio.mirror.event_files import Entry
from purgatorio.mirror.ledger import Unseen
from purgatorio.mirror.run import MirrorRun
from purgatorio.mirror.summary import RunChanges
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId
from purgatorio.nostr.nip34.address import Oid, RepoAddress
from purgatorio.nostr.nip34.pull_request import NOSTR_REFS
from purgatorio.nostr.nip34.state import State, is_branch_or_tag, is_legal_ref
from purgatorio.store.lookups import held_events, served_among
from purgatorio.store.records import departures

_NESTED = "git cannot keep it below another ref of the same state"


@dataclass(frozen=True, slots=True)
class Waiting:
    event: Event
    behind: Explanation
    """The event's own explanation, or that of the held event which it needs."""
    lenders: dict[str, str]
    """The last answer of each `--from`."""

    @property
    def is_own(self) -> bool:
        return self.behind.id == self.event.id

    @property
    def attempts(self) -> list[tuple[str, str]]:
        """Each source, with its last answer."""
        sources = (*self.behind.sources, *self.behind.skipped)
        return [*((one.url, _attempt_text(one)) for one in sources), *self.lenders.items()]

    @property
    def missing_refs(self) -> list[tuple[str, Oid]]:
        """The refs that this event would set, and that lack their objects."""
        missing = set(self.behind.missing)
        if not self.is_own or self.event.kind == kinds.ANNOUNCEMENT:
            return []
        if self.event.kind == kinds.STATE:
            return [(name, oid) for name, oid in State.parse(self.event).refs if oid in missing]
        return [(NOSTR_REFS + self.event.id, oid) for oid in missing]


@dataclass(frozen=True, slots=True)
class SkippedRef:
    """A served state names it, but no git repository can have it."""

    id: EventId
    identifier: str
    ref: str
    reason: str


@dataclass(slots=True)
class Outcome:
    released: list[Event] = field(default_factory=list)
    held: list[Waiting] = field(default_factory=list)
    rejected: list[Entry] = field(default_factory=list)
    ignored: list[Event] = field(default_factory=list)
    unsubmitted: int = 0
    """Events that the run was stopped before it had seen through."""
    incomplete: list[str] = field(default_factory=list)
    """Why there may be events that the run has not seen, or not seen through."""
    damaged: dict[RepoAddress, str] = field(default_factory=dict)
    mended: dict[RepoAddress, str] = field(default_factory=dict)
    unseen: list[Unseen] = field(default_factory=list)
    skipped_refs: list[SkippedRef] = field(default_factory=list)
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
                    "attempts": [{"url": url, "outcome": text} for url, text in waiting.attempts],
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
            "skipped_refs": [asdict(one) for one in self.skipped_refs],
        }
        if not details:
            return events | {key: found for key, found in findings.items() if found}
        missing_refs = [
            {"id": waiting.event.id, "ref": name, "oid": oid}
            for waiting in self.held
            for name, oid in waiting.missing_refs
        ]
        changes = [asdict(one) | {"repo": str(one.repo)} for one in self.changes.repositories]
        return events | findings | {"missing_refs": missing_refs, "changes": changes}


def _attempt_text(source: SourceReport) -> str:
    if source.activity is Activity.FETCHING:
        return "was still being asked"
    return str(source.last) if source.last else "has not had its turn yet"


def classify(system: System, run: MirrorRun, held: Iterable[Explanation] | None = None) -> Outcome:
    """The engine must be at rest. If it had to be stopped for that, pass what it `held` last."""
    held = system.ask(Explain()) if held is None else held
    explained = {one.id: one for one in held if not (one.parked or one.id in run.left_out)}
    outcome = Outcome(rejected=list(run.malformed))
    unplaced = []

    def waiting(event: Event, behind: Explanation) -> Waiting:
        return Waiting(event, behind, dict(run.supply.answers[behind.identifier]))

    with system.reading() as database:
        served = served_among(database, run.entries)
        for event_id, entry in sorted(run.entries.items()):
            event, receipt = entry.event, run.receipts.get(event_id)
            assert event is not None
            if event_id in served:
                outcome.released.append(event)
            elif event_id in run.left_out:
                outcome.ignored.append(event)
            elif event_id in explained:
                outcome.held.append(waiting(event, explained[event_id]))
            elif receipt is None:
                outcome.unsubmitted += 1
            elif receipt.standing is Standing.PARKED and event.kind != kinds.STATE:
                unplaced.append(event)
            elif problem := _problem(database, receipt):
                outcome.rejected.append(Entry(entry.source, entry.line, None, event_id, problem))
            elif held_events(database, [event_id]):  # It came in as the engine stopped.
                outcome.unsubmitted += 1
            else:
                outcome.ignored.append(event)
        outcome.damaged = run.inspection.problems(database)

    behind = _behind_held(unplaced, explained)
    outcome.held += [waiting(event, behind[event.id]) for event in unplaced if event.id in behind]
    unrelated = [event for event in unplaced if event.id not in behind]
    if run.is_cut_short:  # What they refer to may not have had its turn.
        outcome.unsubmitted += len(unrelated)
    else:
        outcome.ignored = sorted([*outcome.ignored, *unrelated], key=lambda event: event.id)
    outcome.rejected.sort(key=lambda entry: (entry.source, entry.line or 0))
    outcome.mended = run.inspection.mended
    states = (event for event in outcome.released if event.kind == kinds.STATE)
    outcome.skipped_refs = [skipped for event in states for skipped in _skipped_refs(event)]
    return outcome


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
