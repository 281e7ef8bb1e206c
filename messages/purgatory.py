"""To the `PurgatoryActor`, from other actors. Producers' messages are in `requests`."""

from dataclasses import dataclass

from purgatorio.fetch.contract import FetchOutcome
from purgatorio.git.repack import Repacked
from purgatorio.messages.base import Request, Ticket, Wake
from purgatorio.messages.reports import DomainState
from purgatorio.messages.repository import Holdings
from purgatorio.messages.requests import ProducerRequest
from purgatorio.messages.throttle import ThrottleMemory
from purgatorio.nip34.address import RepoAddress
from purgatorio.store.records import Saved
from purgatorio.store.served import Finding


@dataclass(frozen=True, slots=True)
class Restore(Request[None]):
    """The first message. Answered once the repositories that lagged are aligned."""

    saved: Saved


@dataclass(frozen=True, slots=True)
class Shutdown(Request[None]):
    """The last. Answered once work under way and the throttles are on disk."""


@dataclass(frozen=True, slots=True)
class Failure:
    reason: str


@dataclass(frozen=True, slots=True)
class Surveyed:
    present: Holdings


@dataclass(frozen=True, slots=True)
class Aligned:
    lacking: Holdings
    crowded: tuple[RepoAddress, ...]
    """Repositories with enough packs to be worth repacking."""


Result = Finding | Surveyed | Aligned | Repacked | Failure | None


@dataclass(frozen=True, slots=True)
class Done:
    """What came of a message that carried a token."""

    token: int
    result: Result


@dataclass(frozen=True, slots=True)
class Committed:
    """One transaction's worth of answers from the store."""

    results: tuple[Done, ...]


@dataclass(frozen=True, slots=True)
class Throttled:
    domain: str
    job_id: int


@dataclass(frozen=True, slots=True)
class TurnOffered:
    """A slot is reserved until `TakeTurn`, `SkipTurn` or `Withdraw` answers."""

    domain: str
    identifier: str


@dataclass(frozen=True, slots=True)
class DomainReported:
    ticket: Ticket
    state: DomainState


@dataclass(frozen=True, slots=True)
class Retired:
    domain: str
    memory: ThrottleMemory


@dataclass(frozen=True, slots=True)
class FetchProgressed:
    """Sent at the start, and then at most once a second while bytes arrive."""

    job_id: int
    received: int
    checking: bool = False
    """The pack has arrived, and git is checking it."""


@dataclass(frozen=True, slots=True)
class FetchFinished:
    """Whatever the fetch brought is in the repository."""

    job_id: int
    outcome: FetchOutcome
    received: int = 0
    published: bool = False


FromActors = (
    Done
    | Committed
    | Throttled
    | TurnOffered
    | DomainReported
    | Retired
    | FetchProgressed
    | FetchFinished
)
PurgatoryMessage = ProducerRequest | Restore | Shutdown | FromActors | Wake
