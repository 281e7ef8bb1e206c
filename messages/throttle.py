"""To a `ThrottleActor`."""

from dataclasses import dataclass

from purgatorio.messages.base import JobId, Wake
from purgatorio.messages.job import FetchJob


@dataclass(frozen=True, slots=True)
class ThrottleMemory:
    """All that a throttle knows, kept while it has no actor."""

    starts: tuple[float, ...] = ()
    paused_until: float = 0.0
    queue: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class StartThrottle:
    """Give the domain an actor."""

    domain: str
    memory: ThrottleMemory


@dataclass(frozen=True, slots=True)
class TryFetch:
    """Start this now, or answer `Throttled`."""

    domain: str
    job: FetchJob


@dataclass(frozen=True, slots=True)
class Enqueue:
    """Offer this identifier a turn. One that is queued already keeps its place."""

    domain: str
    identifier: str


@dataclass(frozen=True, slots=True)
class TakeTurn:
    """Answers `TurnOffered` with what to fetch."""

    domain: str
    job: FetchJob


@dataclass(frozen=True, slots=True)
class SkipTurn:
    """Answers `TurnOffered`: busy elsewhere, so keep the place until the next `Enqueue`."""

    domain: str
    identifier: str


@dataclass(frozen=True, slots=True)
class LeaveQueue:
    """Leave the queue, giving back a turn if one is on offer."""

    domain: str
    identifier: str


@dataclass(frozen=True, slots=True)
class HostContacted:
    """Count the fetch from now, which is no earlier than the host does."""

    domain: str
    job_id: JobId


@dataclass(frozen=True, slots=True)
class CapacityFreed:
    domain: str
    job_id: JobId
    pause: float = 0.0


@dataclass(frozen=True, slots=True)
class Recalled:
    """The pool gives back a granted fetch that had not started."""

    domain: str
    job_id: JobId


@dataclass(frozen=True, slots=True)
class Abandon:
    """A cancelled fetch has not ended. The pool is to end it in the worker's name."""

    domain: str
    job_id: JobId


@dataclass(frozen=True, slots=True)
class ReportDomain:
    """Answered by a `Done` with the `DomainState`."""

    domain: str
    token: int


@dataclass(frozen=True, slots=True)
class Retire:
    """Answer `Retired` and stop."""

    domain: str


ToThrottle = (
    TryFetch
    | Enqueue
    | TakeTurn
    | SkipTurn
    | LeaveQueue
    | HostContacted
    | CapacityFreed
    | Recalled
    | Abandon
    | ReportDomain
    | Retire
)
ThrottleMessage = ToThrottle | Wake
