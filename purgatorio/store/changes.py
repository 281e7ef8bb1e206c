"""Everything that purgatory can ask to have written. Most are also what start-up reads back."""

from dataclasses import dataclass

from purgatorio.fetch.contract import FetchResult, describe
from purgatorio.nip34.address import Oid, RepoAddress
from purgatorio.nip34.announcement import Hosting
from purgatorio.nip34.policy import Origin
from purgatorio.nostr.event import Event, EventId, Pubkey


@dataclass(frozen=True, slots=True)
class Hold:
    """An event in purgatory. Times are seconds of running time."""

    event: Event
    origin: Origin
    arrived: float
    expires: float
    dormant: bool = False
    """An expired announcement, remembered in case its state still comes."""


@dataclass(frozen=True, slots=True)
class Serve:
    """Make the event queryable, in place of its older version."""

    event: Event


@dataclass(frozen=True, slots=True)
class Remove:
    """Forget the event, held or served."""

    id: EventId


@dataclass(frozen=True, slots=True)
class Host:
    repo: RepoAddress
    hosting: Hosting | None
    was_served: bool


@dataclass(frozen=True, slots=True)
class Pin:
    """A pushed `refs/nostr/<id>`. Until its event comes, it is a placeholder and expires."""

    repo: RepoAddress
    id: EventId
    oid: Oid
    arrived: float
    expires: float | None


@dataclass(frozen=True, slots=True)
class Unpin:
    repo: RepoAddress
    id: EventId


@dataclass(frozen=True, slots=True)
class Mark:
    repo: RepoAddress
    dirty: bool


@dataclass(frozen=True, slots=True)
class Incomplete:
    repo: RepoAddress
    incomplete: bool


@dataclass(frozen=True, slots=True)
class Superseded:
    repo: RepoAddress
    state: Event
    at: float


@dataclass(frozen=True, slots=True)
class Orphaned:
    """A state stays served without authority, ready for its repository to be announced again."""

    id: EventId


@dataclass(frozen=True, slots=True)
class Departure:
    """An event that expired in purgatory, or else was refused."""

    id: EventId
    expired: bool
    kind: int
    author: Pubkey
    identifier: str | None
    origin: Origin
    reason: str
    at: float
    event: Event | None = None


@dataclass(frozen=True, slots=True)
class Attempt:
    """What a source last answered. `detail` may quote the host."""

    identifier: str
    url: str
    result: FetchResult
    detail: str
    at: float

    def __str__(self) -> str:
        return describe(self.result, self.detail)


@dataclass(frozen=True, slots=True)
class ForgetAttempts:
    identifier: str


@dataclass(frozen=True, slots=True)
class SavedThrottle:
    domain: str
    starts: tuple[float, ...]
    paused_until: float


@dataclass(frozen=True, slots=True)
class ForgetThrottles:
    """What a stop saved holds for one start: a clock that went back would revive it."""


@dataclass(frozen=True, slots=True)
class Tidy:
    """Drop the records that have outlived their use by this Unix time."""

    at: float


Change = (
    Hold
    | Serve
    | Remove
    | Host
    | Pin
    | Unpin
    | Mark
    | Incomplete
    | Superseded
    | Orphaned
    | Departure
    | Attempt
    | ForgetAttempts
    | ForgetThrottles
    | SavedThrottle
    | Tidy
)
