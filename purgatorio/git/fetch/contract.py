"""What the engine asks of a fetcher, and what a fetcher may answer."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from purgatorio.cancel import Cancel
from purgatorio.nostr.nip34.address import Oid, RepoAddress


class FetchResult(StrEnum):
    FETCHED = "fetched"
    PARTIAL = "partial"
    MISSING = "missing"
    ANOTHER_TURN = "another_turn"
    RATE_LIMITED = "rate_limited"
    UNREACHABLE = "unreachable"
    TIMED_OUT = "timed_out"
    FORBIDDEN = "forbidden"
    NO_REPOSITORY = "no_repository"
    DUMB_HTTP = "dumb_http"
    BAD_DATA = "bad_data"
    NO_ROOM = "no_room"
    FAILED = "failed"
    CANCELLED = "cancelled"
    SKIPPED = "skipped"

    @property
    def summary(self) -> str:
        """Plain words that hold nothing a remote host wrote."""
        return _SUMMARIES[self]


_SUMMARIES = {
    FetchResult.FETCHED: "had everything that was asked for",
    FetchResult.PARTIAL: "had only some of the objects",
    FetchResult.MISSING: "does not have the objects",
    FetchResult.ANOTHER_TURN: "needs another turn",
    FetchResult.RATE_LIMITED: "asked us to slow down",
    FetchResult.UNREACHABLE: "could not be reached",
    FetchResult.TIMED_OUT: "was too slow",
    FetchResult.FORBIDDEN: "is not an address that may be fetched",
    FetchResult.NO_REPOSITORY: "has no public git repository there",
    FetchResult.DUMB_HTTP: "speaks only git's dumb HTTP, which is not supported",
    FetchResult.BAD_DATA: "sent corrupt or incomplete history",
    FetchResult.NO_ROOM: "has more data than this server may take",
    FetchResult.FAILED: "failed",
    FetchResult.CANCELLED: "was cancelled",
    FetchResult.SKIPPED: "is skipped",
}


def describe(result: FetchResult, detail: str) -> str:
    return f"{result.summary}: {detail}" if detail else result.summary


@dataclass(frozen=True, slots=True)
class FetchOutcome:
    """How a fetch ended. The engine turns FETCHED into PARTIAL or MISSING by what really came."""

    result: FetchResult = FetchResult.FETCHED
    detail: str = ""
    retry_after: float | None = None
    """With RATE_LIMITED: seconds to pause the domain."""
    moved_to: str | None = None
    """The URL to use from now on; its host is charged for the next turn."""
    memo: Hashable = None
    """Anything immutable, handed back with the next request for this URL."""

    def __str__(self) -> str:
        return describe(self.result, self.detail)


@dataclass(frozen=True, slots=True)
class FetchRequest:
    url: str
    repo: RepoAddress
    """Where the objects will go."""
    wants: tuple[Oid, ...]
    """The most important come first."""
    memo: Hashable = None


class Transfer(Protocol):
    """A fetcher's way to deliver."""

    @property
    def cancel(self) -> Cancel:
        """Set when the fetch is no longer wanted."""

    def haves(self) -> list[Oid]:
        """Objects that are here with their whole history, to keep packs small."""

    def present(self, oids: Iterable[Oid]) -> frozenset[Oid]:
        """Which of `oids` are here by now."""

    def progress(self, received: int) -> None:
        """Report that the host answered, with this many more bytes."""

    def receive_pack(self, pack: Iterable[bytes]) -> None:
        """Have git check a pack, thin or not, and keep it if its history is whole."""


class Fetcher(Protocol):
    def fetch(self, request: FetchRequest, transfer: Transfer) -> FetchOutcome:
        """Deliver what `request.url` has of `request.wants`. Runs on several threads at once."""
