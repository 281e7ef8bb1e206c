"""What programs and front ends send to the `PurgatoryActor`. Any of them can be told or asked."""

import math
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

from msgspec import Struct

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


class SubmitEvent(Struct, Request[Receipt], frozen=True):
    """Put an event through the admission policy. Answered once the outcome is on disk."""

    event: Event
    origin: Origin = Origin.CLIENT
    authenticated: bool = False
    """Whether the sender has proved to be the author, which protected events need.

    It also lets a peer's event back in that has expired here.
    """


class SubmitEvents(Struct, Request[list[Receipt]], frozen=True):
    """Many at the cost of one message. Answered when the last of them is."""

    submissions: Sequence[SubmitEvent]


class HoldEvent(Struct, Request[Receipt], frozen=True):
    """Hold a genuine git event that the caller has admitted itself."""

    event: Event
    delay: float | None = None
    """Seconds until its hunt; by default the sync delay."""
    sources: Sequence[str] | None = None
    """URLs that may have its objects. Given these, even none, it needs no announcement."""

    origin: ClassVar[Origin] = Origin.EMBEDDER
    authenticated: ClassVar[bool] = False


class DropEvent(Struct, Request[bool], frozen=True):
    """Take an event out of purgatory. Answers whether it was held."""

    event_id: EventId


class HoldPlaceholder(Struct, Request[None], frozen=True):
    """Note git data that came before its pull request."""

    repo: RepoAddress
    event_id: EventId
    oid: Oid


class EnqueueSync(Struct, Request[None], frozen=True):
    """Hunt after `delay` seconds, by default the sync delay, or sooner if already due sooner."""

    identifier: str
    delay: float | None = None


class RemoveFromQueue(Struct, Request[bool], frozen=True):
    """Stop hunting; the events stay held. Answers whether there was an entry."""

    identifier: str


class HasPendingEvents(Struct, Request[bool], frozen=True):
    """Whether a held state or pull request names this identifier."""

    identifier: str


class GetQueueSize(Struct, Request[int], frozen=True):
    """How many identifiers the sync queue holds."""


class GetQueue(Struct, Request[tuple[QueueEntry, ...]], frozen=True):
    """The sync queue's entries, the next due first."""

    limit: int | None = None


class CountHeld(Struct, Request[HeldCount], frozen=True):
    """How much is in purgatory."""


class ClearAll(Struct, Request[None], frozen=True):
    """Drop every held or parked event, placeholder and queue entry. Served events stay."""


class Explain(Struct, Request[tuple[Explanation, ...]], frozen=True):
    """Explain the held, and then the parked, events with this id or identifier, or all."""

    target: str | None = None
    limit: int | None = None
    repo: RepoAddress | None = None
    """Only those that concern this repository."""


class ListDomains(Struct, Request[tuple[str, ...]], frozen=True):
    """The domains that have been fetched from lately, or wait to be."""


class GetDomain(Struct, Request[DomainState], frozen=True):
    """The state of one domain's throttle."""

    domain: str


class GetRepositories(Struct, Request[tuple[RepositoryInfo, ...]], frozen=True):
    """The known announcements with this identifier, or all of them."""

    identifier: str | None = None


class CountRepositories(Struct, Request[Mapping[str, int]], frozen=True):
    """How many repositories are `served` here, and how many `held`."""


class ListDamaged(Struct, Request[list[RepoAddress]], frozen=True):
    """The first repositories that lack objects of what is served."""

    limit: int


class AwaitIdle(Struct, Request[None], frozen=True):
    """Answered when every source of what is held has had its turn.

    It waits out delays, throttles and pauses of up to two minutes, but not back-off.
    """


class AwaitIdleOrStuck(Struct, Request[dict[str, str]], frozen=True):
    """Like `AwaitIdle`, but it does not wait for a disk that fails.

    Answered with the identifiers that do, each with the cause.
    """


class AwaitOutcome(Struct, Request[Released | Dropped], frozen=True):
    """Answered with the notice that ends, or has ended, this event's holding."""

    event_id: EventId


class SkipDelays(Struct, Request[None], frozen=True):
    """Begin the hunts that only wait for more events to arrive. Back-off still holds."""


class ServeStateless(Struct, Request[None], frozen=True):
    """Serve the mirrored announcements that have no state to wait for."""


class HuntNow(Struct, Request[None], frozen=True):
    """Hunt at once, even on hosts that are backed off. Throttles and pauses still hold."""

    identifier: str


class Realign(Struct, Request[None], frozen=True):
    """Set the refs of this identifier's repositories afresh, and hunt for what they lack."""

    identifier: str
    damaged: tuple[RepoAddress, ...] = ()
    """Those whose packs cannot be trusted. What is whole in them is salvaged first."""


class RunUpkeep(Struct, Request[None], frozen=True):
    """Do the daily upkeep now. Answered when every repository has been looked at."""

    crowded: tuple[RepoAddress, ...] = ()
    """Those that are known to have too many packs."""
    sweep: bool = True
    """Without it, no other repository is looked at. Old records go all the same."""
    not_after: float = math.inf
    """A Unix time. If the clock is beyond it, it says what is old instead."""


class Administer(Struct, Request[None], frozen=True):
    """Answered once repositories and refs have followed."""

    change: SetBans | Destroy | ForgetStates | KeepOut


class Reconfigure(Struct, Request[None], frozen=True):
    """Take over those of the settings that can change while the system runs."""

    settings: Settings


class WithRepositories(Struct, Request[None], frozen=True):
    """Work on an identifier's repositories, while its events stand still.

    `prepare` is given the objects that those events name, and may take long. What it returns is
    then run as the repositories' only writer.
    """

    identifier: str
    prepare: Callable[[frozenset[Oid]], Callable[[], None]]


class Compact(Struct, Request[bool], frozen=True):
    """Give the database's free pages back, and answer what `finish` then returns."""

    finish: Callable[[sqlite3.Connection], bool]


class BeginPush(Struct, Request[PushPermit], frozen=True):
    """Ask before reading the pack. Raises `PushRefused`."""

    repo: RepoAddress
    updates: tuple[RefUpdate, ...]
    refs: Refs
    """As they are on disk: the branches and tags, and the other refs that the push names."""


class FinishPush(Struct, Request[None], frozen=True):
    """Hand over the quarantine. Answered once refs are set and events released."""

    permit: int
    quarantine: Quarantine


class AbortPush(Struct, Request[None], frozen=True):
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
