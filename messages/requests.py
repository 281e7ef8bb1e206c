"""What programs and front ends send to the `PurgatoryActor`. Any of them can be told or asked."""

import math
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from purgatorio.git.quarantine import Quarantine
from purgatorio.messages.base import Request
from purgatorio.messages.gauges import DomainState, HeldCount, QueueEntry
from purgatorio.messages.notices import Dropped, Released
from purgatorio.messages.reports import Explanation, PushPermit, Receipt, RepositoryInfo
from purgatorio.nostr.event import Event, EventId
from purgatorio.nostr.nip34.address import Oid, RepoAddress
from purgatorio.nostr.nip34.policy import Origin
from purgatorio.nostr.nip34.push import RefUpdate
from purgatorio.nostr.nip34.state import Refs
from purgatorio.settings import Settings
from purgatorio.store.changes import Destroy, ForgetStates, KeepOut, SetBans

SOON = 0.5
"""Seconds until a hunt that has no push to wait for."""
MAX_PARKED_EVENTS = 20_000
MAX_PARKED_BYTES = 32 << 20
"""Beyond either, the event that was parked first is forgotten."""


@dataclass(frozen=True, slots=True)
class SubmitEvent(Request[Receipt]):
    """Put an event through the admission policy. Answered once the outcome is on disk."""

    event: Event
    origin: Origin = Origin.CLIENT
    authenticated: bool = False
    """Whether the sender has proved to be the author, which protected events need.

    It also lets a peer's event back in that has expired here.
    """


@dataclass(frozen=True, slots=True)
class SubmitEvents(Request[list[Receipt]]):
    """Many at the cost of one message. Answered when the last of them is."""

    submissions: Sequence[SubmitEvent]


@dataclass(frozen=True, slots=True)
class HoldEvent(Request[Receipt]):
    """Hold a genuine git event that the caller has admitted itself."""

    event: Event
    delay: float | None = None
    """Seconds until its hunt; by default the sync delay."""
    sources: Sequence[str] | None = field(default=None, compare=False)
    """URLs that may have its objects. Given these, even none, it needs no announcement."""

    origin: ClassVar[Origin] = Origin.EMBEDDER
    authenticated: ClassVar[bool] = False


@dataclass(frozen=True, slots=True)
class DropEvent(Request[bool]):
    """Take an event out of purgatory. Answers whether it was held."""

    event_id: EventId


@dataclass(frozen=True, slots=True)
class HoldPlaceholder(Request[None]):
    """Note git data that came before its pull request."""

    repo: RepoAddress
    event_id: EventId
    oid: Oid


@dataclass(frozen=True, slots=True)
class EnqueueSync(Request[None]):
    """Hunt after `delay` seconds, by default the sync delay, or sooner if already due sooner."""

    identifier: str
    delay: float | None = None


@dataclass(frozen=True, slots=True)
class RemoveFromQueue(Request[bool]):
    """Stop hunting; the events stay held. Answers whether there was an entry."""

    identifier: str


@dataclass(frozen=True, slots=True)
class HasPendingEvents(Request[bool]):
    """Whether a held state or pull request names this identifier."""

    identifier: str


@dataclass(frozen=True, slots=True)
class GetQueueSize(Request[int]):
    """How many identifiers the sync queue holds."""


@dataclass(frozen=True, slots=True)
class GetQueue(Request[tuple[QueueEntry, ...]]):
    """The sync queue's entries, the next due first."""

    limit: int | None = None


@dataclass(frozen=True, slots=True)
class CountHeld(Request[HeldCount]):
    """How much is in purgatory."""


@dataclass(frozen=True, slots=True)
class ClearAll(Request[None]):
    """Drop every held or parked event, placeholder and queue entry. Served events stay."""


@dataclass(frozen=True, slots=True)
class Explain(Request[tuple[Explanation, ...]]):
    """Explain the held, and then the parked, events with this id or identifier, or all."""

    target: str | None = None
    limit: int | None = None
    repo: RepoAddress | None = None
    """Only those that concern this repository."""


@dataclass(frozen=True, slots=True)
class ListDomains(Request[tuple[str, ...]]):
    """The domains that have been fetched from lately, or wait to be."""


@dataclass(frozen=True, slots=True)
class GetDomain(Request[DomainState]):
    """The state of one domain's throttle."""

    domain: str


@dataclass(frozen=True, slots=True)
class GetRepositories(Request[tuple[RepositoryInfo, ...]]):
    """The known announcements with this identifier, or all of them."""

    identifier: str | None = None


@dataclass(frozen=True, slots=True)
class CountRepositories(Request[Mapping[str, int]]):
    """How many repositories are `served` here, and how many `held`."""


@dataclass(frozen=True, slots=True)
class ListDamaged(Request[list[RepoAddress]]):
    """The first repositories that lack objects of what is served."""

    limit: int


@dataclass(frozen=True, slots=True)
class AwaitIdle(Request[None]):
    """Answered when every source of what is held has had its turn.

    It waits out delays, throttles and pauses of up to two minutes, but not back-off.
    """


@dataclass(frozen=True, slots=True)
class AwaitIdleOrStuck(Request[dict[str, str]]):
    """Like `AwaitIdle`, but it does not wait for a disk that fails.

    Answered with the identifiers that do, each with the cause.
    """


@dataclass(frozen=True, slots=True)
class AwaitOutcome(Request[Released | Dropped]):
    """Answered with the notice that ends, or has ended, this event's holding."""

    event_id: EventId


@dataclass(frozen=True, slots=True)
class SkipDelays(Request[None]):
    """Begin the hunts that only wait for more events to arrive. Back-off still holds."""


@dataclass(frozen=True, slots=True)
class ServeStateless(Request[None]):
    """Serve the mirrored announcements that have no state to wait for."""


@dataclass(frozen=True, slots=True)
class HuntNow(Request[None]):
    """Hunt at once, even on hosts that are backed off. Throttles and pauses still hold."""

    identifier: str


@dataclass(frozen=True, slots=True)
class Realign(Request[None]):
    """Set the refs of this identifier's repositories afresh, and hunt for what they lack."""

    identifier: str
    damaged: tuple[RepoAddress, ...] = ()
    """Those whose packs cannot be trusted. What is whole in them is salvaged first."""


@dataclass(frozen=True, slots=True)
class RunUpkeep(Request[None]):
    """Do the daily upkeep now. Answered when every repository has been looked at."""

    crowded: tuple[RepoAddress, ...] = ()
    """Those that are known to have too many packs."""
    sweep: bool = True
    """Without it, no other repository is looked at. Old records go all the same."""
    not_after: float = math.inf
    """A Unix time. If the clock is beyond it, it says what is old instead."""


@dataclass(frozen=True, slots=True)
class Administer(Request[None]):
    """Answered once repositories and refs have followed."""

    change: SetBans | Destroy | ForgetStates | KeepOut


@dataclass(frozen=True, slots=True)
class Reconfigure(Request[None]):
    """Take over those of the settings that can change while the system runs."""

    settings: Settings


@dataclass(frozen=True, slots=True)
class WithRepositories(Request[None]):
    """Work on an identifier's repositories, while its events stand still.

    `prepare` is given the objects that those events name, and may take long. What it returns is
    then run as the repositories' only writer.
    """

    identifier: str
    prepare: Callable[[frozenset[Oid]], Callable[[], None]]


@dataclass(frozen=True, slots=True)
class Compact(Request[bool]):
    """Give the database's free pages back, and answer what `finish` then returns."""

    finish: Callable[[sqlite3.Connection], bool]


@dataclass(frozen=True, slots=True)
class BeginPush(Request[PushPermit]):
    """Ask before reading the pack. Raises `PushRefused`."""

    repo: RepoAddress
    updates: tuple[RefUpdate, ...]
    refs: Refs
    """As they are on disk: the branches and tags, and the other refs that the push names."""


@dataclass(frozen=True, slots=True)
class FinishPush(Request[None]):
    """Hand over the quarantine. Answered once refs are set and events released."""

    permit: int
    quarantine: Quarantine


@dataclass(frozen=True, slots=True)
class AbortPush(Request[None]):
    """Give a permit back. Harmless after `FinishPush`."""

    permit: int


ForHolding = (
    SubmitEvent
    | SubmitEvents
    | HoldEvent
    | DropEvent
    | ServeStateless
    | HoldPlaceholder
    | BeginPush
    | FinishPush
    | AbortPush
)
ForFetching = (
    EnqueueSync
    | HuntNow
    | SkipDelays
    | RemoveFromQueue
    | GetQueueSize
    | GetQueue
    | ListDomains
    | GetDomain
)
ForCare = Realign | RunUpkeep | Administer | WithRepositories | Compact
ForReports = (
    HasPendingEvents | CountHeld | Explain | GetRepositories | CountRepositories | ListDamaged
)
PublicRequest = (
    ForHolding
    | ForFetching
    | ForCare
    | ForReports
    | AwaitIdle
    | AwaitIdleOrStuck
    | AwaitOutcome
    | ClearAll
    | Reconfigure
)
