"""What became of each event of a mirror run, read from the engine as it stands at the end."""

from collections import defaultdict
from dataclasses import asdict, dataclass, field
from typing import Any

from purgatorio.actors.system import System
from purgatorio.errors import Reason
from purgatorio.git.directory import DataDirectory
from purgatorio.messages.reports import (
    Activity,
    Explanation,
    RepositoryInfo,
    SourceReport,
    Standing,
)
from purgatorio.messages.requests import Explain, GetRepositories
from purgatorio.mirror.changes import Changed
from purgatorio.mirror.files import Entry
from purgatorio.mirror.run import MirrorRun
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId
from purgatorio.nostr.nip34.address import Oid, RepoAddress
from purgatorio.nostr.nip34.pull_request import NOSTR_REFS
from purgatorio.nostr.nip34.state import State
from purgatorio.store.database import reading
from purgatorio.store.records import departures, is_served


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


@dataclass(slots=True)
class Outcome:
    released: list[Event] = field(default_factory=list)
    held: list[Waiting] = field(default_factory=list)
    rejected: list[Entry] = field(default_factory=list)
    ignored: list[Event] = field(default_factory=list)
    repositories: list[RepositoryInfo] = field(default_factory=list)
    changes: list[Changed] = field(default_factory=list)
    unsubmitted: int = 0
    """Events that the run was stopped before reaching."""

    @property
    def damaged(self) -> list[RepoAddress]:
        return [info.address for info in self.repositories if info.damaged]

    @property
    def is_clean(self) -> bool:
        return not (self.held or self.rejected or self.unsubmitted or self.damaged)

    def to_json(self) -> dict[str, Any]:
        return {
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
                {
                    "id": entry.id,
                    "line": entry.line,
                    "reason": entry.problem,
                    "source": entry.source,
                }
                for entry in self.rejected
            ],
            "ignored": [event.id for event in self.ignored],
        }

    def details(self) -> dict[str, Any]:
        """Keys that come only when asked for, since programs compare the plain object whole."""
        return {
            "missing_refs": [
                {"id": waiting.event.id, "ref": name, "oid": oid}
                for waiting in self.held
                for name, oid in waiting.missing_refs
            ],
            "changes": [asdict(one) | {"repo": str(one.repo)} for one in self.changes],
        }


def _attempt_text(source: SourceReport) -> str:
    if source.activity is Activity.FETCHING:
        return "was still being asked"
    return str(source.last) if source.last else "has not had its turn yet"


def classify(system: System, run: MirrorRun) -> Outcome:
    outcome = Outcome(rejected=list(run.malformed))
    explained = {explanation.id: explanation for explanation in system.ask(Explain())}
    repositories = system.ask(GetRepositories())
    unplaced = []

    def waiting(event: Event, behind: Explanation) -> Waiting:
        return Waiting(event, behind, dict(run.supply.answers[behind.identifier]))

    with reading(DataDirectory(system.settings.data).database) as database:
        for event_id, entry in sorted(run.entries.items()):
            event, receipt = entry.event, run.receipts.get(event_id)
            assert event is not None
            if event_id in explained:
                outcome.held.append(waiting(event, explained[event_id]))
            elif is_served(database, event_id):
                outcome.released.append(event)
            elif receipt is None:
                outcome.unsubmitted += 1
            else:
                lapsed = [gone.reason for gone in departures(database, event_id) if gone.expired]
                is_parked = receipt.standing is Standing.PARKED
                if lapsed and receipt.standing is Standing.HELD:
                    problem = f"expired: {lapsed[0]}"
                elif is_parked and event.kind != kinds.STATE:
                    unplaced.append(event)
                    continue
                elif receipt.accepted or receipt.reason in (Reason.DELETED, Reason.EXPIRED_BEFORE):
                    outcome.ignored.append(event)
                    continue
                else:
                    problem = receipt.message
                outcome.rejected.append(Entry(entry.source, entry.line, None, event_id, problem))

    behind = _behind_held(unplaced, explained)
    outcome.held += [waiting(event, behind[event.id]) for event in unplaced if event.id in behind]
    outcome.ignored += [event for event in unplaced if event.id not in behind]
    outcome.ignored.sort(key=lambda event: event.id)
    outcome.rejected.sort(key=lambda entry: (entry.source, entry.line or 0))
    given = {entry.event.value("d") for entry in run.entries.values() if entry.event}
    outcome.repositories = [r for r in repositories if r.hosted and r.address.identifier in given]
    return outcome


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
