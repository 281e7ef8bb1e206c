"""To a `ThrottleActor`."""

from msgspec import Struct

from purgatorio.cancel import Cancel
from purgatorio.git.fetch.contract import FetchRequest
from purgatorio.messages.base import JobId, Wake
from purgatorio.nostr.nip34.address import Oid


class FetchJob(Struct, frozen=True):
    """One fetch, as it travels from purgatory through a throttle and the pool to a worker."""

    id: JobId
    request: FetchRequest
    haves: tuple[Oid, ...]
    """Objects that may be here although no ref points at them yet."""
    trusted: bool
    """A maintainer's own URL, asked for a state."""
    cancel: Cancel

    @property
    def identifier(self) -> str:
        return self.id.identifier

    @property
    def domain(self) -> str:
        return self.id.domain


class ThrottleMemory(Struct, frozen=True):
    """All that a throttle knows, kept while it has no actor."""

    starts: tuple[float, ...] = ()
    paused_until: float = 0.0
    queue: tuple[str, ...] = ()


class StartThrottle(Struct, frozen=True):
    """Give the domain an actor."""

    domain: str
    memory: ThrottleMemory


class TryFetch(Struct, frozen=True):
    """Start this now, or answer `Throttled`."""

    domain: str
    job: FetchJob


class Enqueue(Struct, frozen=True):
    """Offer this identifier a turn. One that is queued already keeps its place."""

    domain: str
    identifier: str


class TakeTurn(Struct, frozen=True):
    """Answers `TurnOffered` with what to fetch."""

    domain: str
    job: FetchJob


class SkipTurn(Struct, frozen=True):
    """Answers `TurnOffered`: busy elsewhere, so keep the place until the next `Enqueue`."""

    domain: str
    identifier: str


class LeaveQueue(Struct, frozen=True):
    """Leave the queue, giving back a turn if one is on offer."""

    domain: str
    identifier: str


class HostContacted(Struct, frozen=True):
    """Count the fetch from now, which is no earlier than the host does."""

    domain: str
    job_id: JobId


class CapacityFreed(Struct, frozen=True):
    domain: str
    job_id: JobId
    pause: float = 0.0


class Recalled(Struct, frozen=True):
    """The pool gives back a granted fetch that had not started."""

    domain: str
    job_id: JobId


class Abandon(Struct, frozen=True):
    """A cancelled fetch has not ended. The pool is to end it in the worker's name."""

    domain: str
    job_id: JobId


class ReportDomain(Struct, frozen=True):
    """Answered by a `Done` with the `DomainState`."""

    domain: str
    token: int


class Retire(Struct, frozen=True):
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
