"""The names that `import purgatorio` gives: all that are imported here."""

# mypy: implicit-reexport
# ruff: noqa: F401

from purgatorio.actors.library import Directory, HostedRepository, receive_pack
from purgatorio.actors.subscriptions.live import FellBehind, Subscription
from purgatorio.actors.system import System, start
from purgatorio.admin.control import taking_commands
from purgatorio.cancel import Cancel
from purgatorio.errors import PurgatorioError, Reason, Refused, Stopped
from purgatorio.git.directory import DirectoryInUse
from purgatorio.git.fetch.contract import Fetcher, FetchOutcome, FetchRequest, FetchResult, Transfer
from purgatorio.messages.base import Request
from purgatorio.messages.gauges import ActorState, DomainState, HeldCount, QueueEntry
from purgatorio.messages.notices import (
    AnnouncementsChanged,
    FetchBegan,
    FetchEnded,
    FetchQueued,
    Held,
    HuntEnded,
    Notice,
    PolicyChanged,
    Released,
)
from purgatorio.messages.reports import (
    Activity,
    Explanation,
    Receipt,
    SourceReport,
    Standing,
    Traced,
)
from purgatorio.messages.requests import (
    AwaitIdle,
    AwaitOutcome,
    ClearAll,
    CountHeld,
    DropEvent,
    EnqueueSync,
    Explain,
    GetDomain,
    GetQueue,
    GetQueueSize,
    HasPendingEvents,
    HoldEvent,
    HoldPlaceholder,
    HuntNow,
    ListDomains,
    RemoveFromQueue,
    SubmitEvent,
)
from purgatorio.nostr.event import Event
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.policy import Origin
from purgatorio.settings import Settings, SettingsError
from purgatorio.store.changes import Attempt
from purgatorio.store.feed import Dropped, DropReason, FeedGap, RefChange, RefsChanged
