"""Everything that can be written. A family in memory is changed, and loaded, by the same."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from msgspec import Struct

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


class Hidden(StrEnum):
    """Why an event is out of view. That decides whether and how it can come back."""

    DELETED = "deleted"
    """Never. It is erased as soon as its family has let go of it."""
    BANNED = "banned"
    """When the ban is lifted."""
    WITHDRAWN = "withdrawn"
    """With its repository, unless that stays away for too long."""
    PRIVATE = "private"
    """When no maintainer announces the repository as private any more."""
    RETURNING = "returning"
    """As soon as its family has taken it again."""


class Hold(Struct, frozen=True):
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

    @property
    def is_missing_objects(self) -> bool:
        if isinstance(self.subject, State):
            return len(self.found) < len(self.subject.oids)
        return isinstance(self.subject, PullRequest)


class Serve(Struct, frozen=True):
    """Make the event queryable, in place of its older version."""

    subject: GitEvent
    waited: float | None = None


class Remove(Struct, frozen=True):
    """Forget the event, held or served."""

    id: EventId
    reason: DropReason


class Host(Struct, frozen=True):
    """What this server does about an announcement."""

    repo: RepoAddress
    hosting: Hosting | None = None
    """None if it gets no repository here."""
    was_served: bool = False
    """It is held again, since its last state was deleted."""
    since: float = 0.0
    """When it was first hosted; 0 if that was before we kept count, or is the operator's wish."""
    sources: tuple[Url, ...] | None = None
    """Where an embedder has said to fetch from. With these, it needs no announcement."""
    original: Pubkey | None = None
    """It is a mere copy of this key's repository, whose owner has not named its owner back."""
    inherited: State | None = None
    """Stands in for the state that was current when its author left, until a newer one comes."""


class InView(Struct, frozen=True):
    """Whether what belongs to this repository, or to its owner's part in one, may be shown."""

    repo: RepoAddress
    is_in_view: bool


class Stance(Struct, frozen=True):
    """What a key has announced under an identifier, where the announcement itself is not kept."""

    repo: RepoAddress
    declines: bool = False
    """It has no say in the repositories that name it."""
    private_until: int = -1
    """The date of its last private announcement. Public ones from before are refused."""
    private_with: frozenset[Pubkey] | None = None
    """The keys that its private announcement names, for as long as that is its latest."""
    followed: Pubkey | None = None
    """Its repository is not hosted now, and was a mere copy of this key's."""


class Withdraw(Struct, frozen=True):
    """Hide an announcement or a state, until `home` is back."""

    id: EventId
    author: Pubkey
    home: RepoAddress
    why: Hidden = Hidden.WITHDRAWN
    kept: "Belongings | None" = None
    """Instead of what the store can see of them."""


class PullRef(Struct, frozen=True):
    """A `refs/nostr/<id>`. Until its event comes, it is a placeholder and expires."""

    repo: RepoAddress
    id: EventId
    oid: Oid
    arrived: float
    expires: float | None

    @property
    def is_placeholder(self) -> bool:
        return self.expires is not None


class Belongings(Struct, frozen=True):
    """What comes back with a hidden git event."""

    held_from: Origin | None = None
    """None if it was served."""
    host: Host | None = None
    refs: tuple[PullRef, ...] = ()
    heirs: tuple[Pubkey, ...] = ()
    """The owners of the repositories that had inherited the state."""


class DropPullRef(Struct, frozen=True):
    repo: RepoAddress
    id: EventId


class HasRequests(Struct, frozen=True):
    """Only ever loaded: the family has pull requests or pull refs that stay in the store."""


class Mark(Struct, frozen=True):
    """A dirty repository's files may lag behind the events."""

    repo: RepoAddress
    dirty: bool


class Shown(Struct, frozen=True):
    """What a repository shows now that it is aligned."""

    repo: RepoAddress
    refs: Mapping[str, str]
    """With `HEAD`, if that names one of them."""
    looked_up: tuple[str, ...] | None = None
    """The pull refs that were looked at, unless all were."""


class Measured(Struct, frozen=True):
    """The bytes of a repository's packs."""

    repo: RepoAddress
    own: int
    guests: int


class Incomplete(Struct, frozen=True):
    """An incomplete repository lacks objects for refs that it should have."""

    repo: RepoAddress
    incomplete: bool


class Superseded(Struct, frozen=True):
    """A state is no longer the repository's current one."""

    repo: RepoAddress
    state: Event
    at: float


class ForgetHistory(Struct, frozen=True):
    repo: RepoAddress


class Departure(Struct, frozen=True):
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


class Untried(Struct, frozen=True):
    """Stands for the answer of a source that was not asked, unless it has a real one."""

    attempt: Attempt


class ForgetAttempts(Struct, frozen=True):
    identifier: str


class SavedThrottle(Struct, frozen=True):
    domain: str
    starts: tuple[float, ...]
    paused_until: float


class ForgetThrottles(Struct, frozen=True):
    """What a stop saved holds for one start: a clock that went back would revive it."""


class Tidy(Struct, frozen=True):
    """Drop the records that have outlived their use by this Unix time."""

    at: float


class JudgeMore(Struct, frozen=True):
    """Go on with the events that an earlier write has left unjudged."""


class NoteMembers(Struct, frozen=True):
    keys: frozenset[Pubkey]


class SetBans(Struct, frozen=True):
    added: tuple[Ban, ...] = ()
    lifted: tuple[Ban, ...] = ()


class Destroy(Struct, frozen=True):
    """Erase what one ban hides, and all records of these repositories."""

    target: str
    repos: tuple[RepoAddress, ...]


class ForgetStates(Struct, frozen=True):
    """Erase these states, and keep them out."""

    target: str
    ids: frozenset[EventId]


UNREACHABLE = "unreachable in "
"""Put before a target, it keeps things out that no `unban` may let in again."""


class KeepOut(Struct, frozen=True):
    """No guest may bring these commits back."""

    target: str
    identifier: str
    commits: frozenset[Oid]


Change = (
    Hold
    | Serve
    | Remove
    | Withdraw
    | Host
    | InView
    | Stance
    | PullRef
    | DropPullRef
    | Mark
    | Shown
    | Measured
    | Incomplete
    | Superseded
    | ForgetHistory
    | Departure
    | Attempt
    | Untried
    | ForgetAttempts
    | ForgetThrottles
    | SavedThrottle
    | Tidy
    | JudgeMore
    | NoteMembers
    | SetBans
    | Destroy
    | ForgetStates
    | KeepOut
)


class Aftermath(Struct, frozen=True):
    """What a write leaves to be done."""

    identifiers: frozenset[str] = frozenset()
    """Their families have something to take note of."""
    has_backlog: bool = False
    """Events are left for `JudgeMore`."""

    def __or__(self, other: "Aftermath") -> "Aftermath":
        return Aftermath(
            self.identifiers | other.identifiers, self.has_backlog or other.has_backlog
        )

    def __bool__(self) -> bool:
        return self.has_backlog or bool(self.identifiers)
