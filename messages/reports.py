"""The answers to requests. Durations are seconds, counted from the moment of answering."""

from dataclasses import dataclass, field
from enum import StrEnum

from msgspec import Struct

from purgatorio.errors import Reason
from purgatorio.nostr.event import EventId, Pubkey
from purgatorio.nostr.nip34.address import Oid, RepoAddress
from purgatorio.nostr.nip34.announcement import Announcement, Hosting
from purgatorio.nostr.nip34.policy import Origin
from purgatorio.nostr.nip34.push import RefUpdate
from purgatorio.nostr.nip34.state import State
from purgatorio.store.changes import Attempt
from purgatorio.text import printable


class Standing(StrEnum):
    SERVED = "served"
    HELD = "held"
    SUPERSEDED = "superseded"
    PARKED = "parked"
    """Refused for now, and judged again when what it depends on arrives."""
    REFUSED = "refused"


@dataclass(frozen=True, slots=True)
class Receipt:
    """What became of an event. A served or held one is on disk."""

    id: EventId
    standing: Standing
    message: str = ""
    """As in a relay's OK frame. It is for people: programs branch on `reason`."""
    reason: Reason | None = field(default=None, compare=False)
    """None if the event was taken as new."""

    @property
    def accepted(self) -> bool:
        return self.standing not in (Standing.PARKED, Standing.REFUSED)

    @property
    def is_worth_repeating(self) -> bool:
        """Whether it was refused only for want of room, or because a write failed."""
        return self.reason in (Reason.RATE_LIMITED, Reason.ERROR)


class Activity(StrEnum):
    """What is being done about a source right now."""

    FETCHING = "fetching"
    QUEUED = "queued"
    BACKED_OFF = "backed_off"
    IDLE = "idle"


class SourceReport(Struct, frozen=True):
    url: str
    domain: str
    activity: Activity
    last: Attempt | None


@dataclass(frozen=True, slots=True)
class Explanation:
    """Why one event is still held or parked."""

    id: EventId
    kind: int
    author: Pubkey
    identifier: str
    repositories: tuple[RepoAddress, ...]
    """The hosted repositories that it concerns."""
    origin: Origin
    age: float
    missing: tuple[Oid, ...]
    """For an announcement, what its maintainers' held states miss."""
    sources: tuple[SourceReport, ...]
    hunting: bool
    next_try_in: float | None
    expires_in: float
    skipped: tuple[SourceReport, ...] = field(default=(), compare=False)
    """Clone URLs that cannot be fetched, such as ssh ones. Each `last` says why."""
    parked: bool = False
    """It is not held yet, but waits in memory for an event that it depends on."""
    awaits: tuple[str, ...] = ()
    """For a parked one: the ids and coordinates, any of which would have it judged again."""


class RepoStatus(StrEnum):
    SERVED = "served"
    HELD = "held"
    DORMANT = "dormant"
    """Expired without a state: it has no repository, but a state would bring it back."""


class RepositoryInfo(Struct, frozen=True):
    """A known announcement. It has a repository here if it has `hosting` and is not dormant."""

    announcement: Announcement
    status: RepoStatus
    hosting: Hosting | None
    maintainers: frozenset[Pubkey]
    state: State | None
    since: float = 0.0
    """Lower for a repository that has been hosted longer."""
    damaged: bool = False
    """It lacks objects of what is served."""

    @property
    def address(self) -> RepoAddress:
        return self.announcement.address

    @property
    def hosted(self) -> bool:
        return self.hosting is not None and self.status is not RepoStatus.DORMANT


class PushPermit(Struct, frozen=True):
    """Leave to upload. End it with `FinishPush` or `AbortPush`."""

    id: int
    changes: tuple[RefUpdate, ...]
    """The commands that are not satisfied already. With none, the pack must be thrown away."""
    limit_setting: str
    """For its `Quarantine`."""


class Vitals(Struct, frozen=True):
    """One actor's sign of life."""

    name: str
    handled: int
    inbox: int
    alarm: float | None


CALLER, SUBSCRIBERS = "caller", "subscribers"
"""In a trace: a sender that is no actor, and the receiver of a notice."""


class Traced(Struct, frozen=True):
    """One message. It has nothing of an event's content, and no URL or credential."""

    at: float
    """Unix time at which it was sent."""
    sender: str
    receiver: str
    name: str
    identifier: str | None = None
    domain: str | None = None
    event: EventId | None = None
    fetch: int | None = None
    """The same in all messages about one fetch."""
    detail: str = ""
    """For people."""

    @property
    def about(self) -> str:
        """What it concerns, in a few words that are safe to print."""
        subject = " at ".join(filter(None, (self.identifier, self.domain)))
        return printable(": ".join(filter(None, (subject, self.detail))), 600)

    def __str__(self) -> str:
        return f"{self.sender} -> {self.receiver}: {self.name} {self.about}".rstrip()
