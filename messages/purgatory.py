"""To the `PurgatoryActor`, from the rest of the engine. What programs send is in `requests`."""

from concurrent.futures import Future
from typing import Any

from msgspec import Struct

from purgatorio.git.fetch.contract import FetchOutcome
from purgatorio.messages.base import Done, JobId, Request, Wake
from purgatorio.messages.requests import PublicRequest
from purgatorio.messages.throttle import ThrottleMemory
from purgatorio.store.feed import Entry
from purgatorio.store.overview import Saved


class Restore(Struct, Request[None], frozen=True):
    """The first message. Answered once the repositories that lagged are aligned."""

    saved: Saved


class Shutdown(Struct, Request[None], frozen=True):
    """The last. Answered once work under way and the throttles are on disk."""


AskedRequest = PublicRequest | Restore | Shutdown


class Asked(Struct, frozen=True):
    """A request from outside the engine. Without a `reply`, nobody waits for the answer."""

    request: AskedRequest
    reply: "Future[Any] | None"

    def is_awaited(self) -> bool:
        return self.reply is not None and not self.reply.cancelled()


class GaveUp(Struct, frozen=True):
    """A caller waits no longer for something that may never happen."""

    asked: Asked


class Committed(Struct, frozen=True):
    """One transaction's worth of answers from the store."""

    results: tuple[Done, ...]
    entries: tuple[Entry, ...]
    """What it appended to the change feed."""


class Throttled(Struct, frozen=True):
    domain: str
    job_id: JobId


class TurnOffered(Struct, frozen=True):
    """A slot is reserved until `TakeTurn`, `SkipTurn` or `LeaveQueue` answers."""

    domain: str
    identifier: str


class Retired(Struct, frozen=True):
    domain: str
    memory: ThrottleMemory


class FetchProgressed(Struct, frozen=True):
    """Sent at the start, and then at most once a second while bytes arrive."""

    job_id: JobId
    received: int
    checking: bool = False
    """The pack has arrived, and git is checking it."""


class FetchFinished(Struct, frozen=True):
    """Whatever the fetch brought is in the repository."""

    job_id: JobId
    outcome: FetchOutcome
    received: int = 0
    published: bool = False


FetchNews = Throttled | TurnOffered | Retired | FetchProgressed | FetchFinished
PurgatoryMessage = Asked | GaveUp | Done | Committed | FetchNews | Wake
