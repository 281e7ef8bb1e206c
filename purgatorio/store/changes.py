"""Everything that can be written. A family in memory is changed, and loaded, by the same."""

from collections.abc import Mapping
from dataclasses import dataclass

from purgatorio.git.fetch.contract import FetchResult, describe
from purgatorio.nostr.event import Event, EventId, Pubkey
from purgatorio.nostr.nip34.address import Oid, RepoAddress
from purgatorio.nostr.nip34.announcement import Hosting
from purgatorio.nostr.nip34.bans import Ban
from purgatorio.nostr.nip34.git_event import GitEvent
from purgatorio.nostr.nip34.policy import Origin
from purgatorio.nostr.nip34.pull_request import PullRequest
from purgatorio.nostr.nip34.state import State
from purgatorio.store.feed import DropReason
from purgatorio.urls import Url


@dataclass(frozen=True, slots=True)
class Hold:
    """An event in purgatory. Times are seconds of running time."""

    subject: GitEvent
    origin: Origin
    arrived: float
    expires: float
    dormant: bool = False
    """An expired announcement, remembered in case its state still comes."""
    found: frozenset[Oid] = frozenset()
    """Those of a state's objects that were here at the last look."""

    @property
    def event(self) -> Event:
        return self.subject.event

    @property
    def missing(self) -> tuple[Oid, ...]:
        if isinstance(self.subject, State):
            return tuple({oid: None for _, oid in self.subject.refs if oid not in self.found})
        return (self.subject.tip,) if isinstance(self.subject, PullRequest) else ()


@dataclass(frozen=True, slots=True)
class Serve:
    """Make the event queryable, in place of its older version."""

    subject: GitEvent
    waited: float | None = None


@dataclass(frozen=True, slots=True)
class Remove:
    """Forget the event, held or served."""

    id: EventId
    reason: DropReason


@dataclass(frozen=True, slots=True)
class Host:
    """What this server does about an announcement."""

    repo: RepoAddress
    hosting: Hosting | None = None
    """None if it gets no repository here."""
    was_served: bool = False
    """It is held again, since its last state was deleted."""
    keeps_refs: bool = False
    """Its last state lost its authority, so branches and tags stay as they were."""
    since: float = 0.0
    """When it was first hosted; 0 if that was before we kept count, or is the operator's wish."""
    sources: tuple[Url, ...] | None = None
    """Where an embedder has said to fetch from. With these, it needs no announcement."""


@dataclass(frozen=True, slots=True)
class PullRef:
    """A `refs/nostr/<id>`. Until its event comes, it is a placeholder and expires."""

    repo: RepoAddress
    id: EventId
    oid: Oid
    arrived: float
    expires: float | None

    @property
    def is_placeholder(self) -> bool:
        return self.expires is not None


@dataclass(frozen=True, slots=True)
class DropPullRef:
    repo: RepoAddress
    id: EventId


@dataclass(frozen=True, slots=True)
class Mark:
    """A dirty repository's files may lag behind the events."""

    repo: RepoAddress
    dirty: bool


@dataclass(frozen=True, slots=True)
class Shown:
    """What a repository shows now that it is aligned."""

    repo: RepoAddress
    refs: Mapping[str, str]
    """With `HEAD`, if that names one of them."""
    looked_up: tuple[str, ...] | None = None
    """The pull refs that were looked at, unless all were."""


@dataclass(frozen=True, slots=True)
class Incomplete:
    """An incomplete repository lacks objects for refs that it should have."""

    repo: RepoAddress
    incomplete: bool


@dataclass(frozen=True, slots=True)
class Superseded:
    """A state is no longer the repository's current one."""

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
class Untried:
    """Stands for the answer of a source that was not asked, unless it has a real one."""

    attempt: Attempt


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


@dataclass(frozen=True, slots=True)
class TurnedPrivate:
    """The announcement was refused, but its older versions must not come back."""

    announcement: Event


@dataclass(frozen=True, slots=True)
class SetBans:
    """Then hide all that the bans reach, and nothing else."""

    added: tuple[Ban, ...] = ()
    lifted: tuple[Ban, ...] = ()


@dataclass(frozen=True, slots=True)
class Destroy:
    """Delete every row of what one ban reaches, and of these repositories."""

    target: str
    repos: tuple[RepoAddress, ...]


@dataclass(frozen=True, slots=True)
class ForgetHistory:
    identifier: str
    team: frozenset[Pubkey]


Change = (
    Hold
    | Serve
    | Remove
    | Host
    | PullRef
    | DropPullRef
    | Mark
    | Shown
    | Incomplete
    | Superseded
    | Orphaned
    | Departure
    | Attempt
    | Untried
    | ForgetAttempts
    | ForgetThrottles
    | SavedThrottle
    | Tidy
    | TurnedPrivate
    | SetBans
    | Destroy
    | ForgetHistory
)
