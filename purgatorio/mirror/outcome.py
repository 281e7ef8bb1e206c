"""What became of each event of a mirror run, read from the engine as it stands at the end."""

from collections import defaultdict
from dataclasses import dataclass, field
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
from purgatorio.mirror.files import Entry
from purgatorio.mirror.run import MirrorRun
from purgatorio.nip34.address import RepoAddress
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId
from purgatorio.store.database import reading
from purgatorio.store.records import departures, is_served


@dataclass(frozen=True, slots=True)
class Waiting:
    event: Event
    behind: Explanation
    """The event's own explanation, or that of the held event which it needs."""

    @property
    def is_own(self) -> bool:
        return self.behind.id == self.event.id


@dataclass(slots=True)
class Outcome:
    released: list[Event] = field(default_factory=list)
    held: list[Waiting] = field(default_factory=list)
    rejected: list[Entry] = field(default_factory=list)
    ignored: list[Event] = field(default_factory=list)
    repositories: list[RepositoryInfo] = field(default_factory=list)
    unsubmitted: int = 0
    """Events that the run was stopped before reaching."""

    @property
    def is_clean(self) -> bool:
        return not (self.held or self.rejected or self.unsubmitted)

    def to_json(self) -> dict[str, Any]:
        return {
            "released": [event.id for event in self.released],
            "held": [
                {
                    "id": waiting.event.id,
                    "identifier": waiting.behind.identifier,
                    "missing": list(waiting.behind.missing),
                    "attempts": [
                        {"url": source.url, "outcome": attempt_text(source)}
                        for source in (*waiting.behind.sources, *waiting.behind.skipped)
                    ],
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


def attempt_text(source: SourceReport) -> str:
    if source.activity is Activity.FETCHING:
        return "was still being asked"
    return str(source.last) if source.last else "has not had its turn yet"


def classify(system: System, run: MirrorRun) -> Outcome:
    outcome = Outcome(rejected=list(run.malformed))
    explained = {explanation.id: explanation for explanation in system.ask(Explain())}
    repositories = system.ask(GetRepositories())
    unplaced = []
    with reading(DataDirectory(system.settings.data).database) as database:
        for event_id, entry in sorted(run.entries.items()):
            event, receipt = entry.event, run.receipts.get(event_id)
            assert event is not None
            if event_id in explained:
                outcome.held.append(Waiting(event, explained[event_id]))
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
    outcome.held += [Waiting(event, behind[event.id]) for event in unplaced if event.id in behind]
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
