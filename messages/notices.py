"""What subscribers are told."""

from dataclasses import dataclass

from purgatorio.fetch.contract import FetchOutcome
from purgatorio.nostr.event import Event


@dataclass(frozen=True, slots=True)
class Held:
    """An event is in purgatory."""

    event: Event


@dataclass(frozen=True, slots=True)
class Released:
    """An event of any kind is now served, and the refs that it names are in place."""

    event: Event
    waited: float | None = None
    """Seconds in purgatory; None if it never had to wait."""


@dataclass(frozen=True, slots=True)
class Expired:
    """A held event's git data never came."""

    event: Event


@dataclass(frozen=True, slots=True)
class HuntEnded:
    identifier: str
    complete: bool


@dataclass(frozen=True, slots=True)
class FetchBegan:
    identifier: str
    url: str
    wanted: int


@dataclass(frozen=True, slots=True)
class FetchEnded:
    identifier: str
    url: str
    outcome: FetchOutcome
    received: int
    """Bytes."""


@dataclass(frozen=True, slots=True)
class FetchQueued:
    """A domain had no capacity, so the identifier waits for its turn there."""

    identifier: str
    domain: str


@dataclass(frozen=True, slots=True)
class AnnouncementsChanged:
    """An announcement with this identifier came, went, was replaced or was released."""

    identifier: str


Notice = (
    Held
    | Released
    | Expired
    | HuntEnded
    | FetchBegan
    | FetchEnded
    | FetchQueued
    | AnnouncementsChanged
)
