"""Holds Nostr git events until their commits arrive.

The names listed here and in `purgatorio.testing` are the whole public surface.
"""

from actors.base import Stopped
from actors.subscription import FellBehind, Subscription
from actors.system import System, start
from grasp.cancel import Cancel
from grasp.errors import PurgatorioError, Refused
from grasp.fetch.contract import Fetcher, FetchOutcome, FetchRequest, FetchResult, Transfer
from grasp.git.directory import DirectoryInUse
from grasp.nip34.address import RepoAddress
from grasp.nip34.policy import Origin
from grasp.nostr.event import Event
from grasp.settings import Settings, SettingsError
from grasp.store.changes import Attempt
from messages.notices import (
    Expired,
    FetchBegan,
    FetchEnded,
    FetchQueued,
    Held,
    HuntEnded,
    Released,
)
from messages.reports import (
    Activity,
    DomainState,
    Explanation,
    HeldCount,
    QueueEntry,
    Receipt,
    SourceReport,
    Standing,
)
from messages.requests import (
    AwaitIdle,
    ClearAll,
    CountHeld,
    EnqueueSync,
    Explain,
    GetDomain,
    GetQueue,
    GetQueueSize,
    HasPendingEvents,
    HoldEvent,
    HoldPlaceholder,
    ListDomains,
    RemoveFromQueue,
    SubmitEvent,
)

__all__ = [
    "Activity",
    "Attempt",
    "AwaitIdle",
    "Cancel",
    "ClearAll",
    "CountHeld",
    "DirectoryInUse",
    "DomainState",
    "EnqueueSync",
    "Event",
    "Expired",
    "Explain",
    "Explanation",
    "FellBehind",
    "FetchBegan",
    "FetchEnded",
    "FetchOutcome",
    "FetchQueued",
    "FetchRequest",
    "FetchResult",
    "Fetcher",
    "GetDomain",
    "GetQueue",
    "GetQueueSize",
    "HasPendingEvents",
    "Held",
    "HeldCount",
    "HoldEvent",
    "HoldPlaceholder",
    "HuntEnded",
    "ListDomains",
    "Origin",
    "PurgatorioError",
    "QueueEntry",
    "Receipt",
    "Refused",
    "Released",
    "RemoveFromQueue",
    "RepoAddress",
    "Settings",
    "SettingsError",
    "SourceReport",
    "Standing",
    "Stopped",
    "SubmitEvent",
    "Subscription",
    "System",
    "Transfer",
    "start",
]
