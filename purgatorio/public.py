"""The names that `import purgatorio` gives."""

from purgatorio.actors.subscription import FellBehind, Subscription
from purgatorio.actors.system import System, start
from purgatorio.cancel import Cancel
from purgatorio.errors import PurgatorioError, Reason, Refused, Stopped
from purgatorio.fetch.contract import Fetcher, FetchOutcome, FetchRequest, FetchResult, Transfer
from purgatorio.git.directory import DirectoryInUse
from purgatorio.messages.notices import (
    Expired,
    FetchBegan,
    FetchEnded,
    FetchQueued,
    Held,
    HuntEnded,
    Released,
)
from purgatorio.messages.reports import (
    Activity,
    DomainState,
    Explanation,
    HeldCount,
    QueueEntry,
    Receipt,
    SourceReport,
    Standing,
)
from purgatorio.messages.requests import (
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
from purgatorio.nip34.address import RepoAddress
from purgatorio.nip34.policy import Origin
from purgatorio.nostr.event import Event
from purgatorio.settings import Settings, SettingsError
from purgatorio.store.changes import Attempt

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
    "Reason",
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
