"""What subscribers are told. Three of the notices are the entries of the change feed."""

from dataclasses import dataclass

from purgatorio.git.fetch.contract import FetchOutcome
from purgatorio.nostr.event import Event
from purgatorio.store.feed import Dropped as Dropped
from purgatorio.store.feed import RefsChanged as RefsChanged
from purgatorio.store.feed import Released as Released


@dataclass(frozen=True, slots=True)
class Held:
    """An event is in purgatory."""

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


@dataclass(frozen=True, slots=True)
class PolicyChanged:
    """The operator has changed the bans or the settings."""


Notice = (
    Held
    | Released
    | Dropped
    | RefsChanged
    | HuntEnded
    | FetchBegan
    | FetchEnded
    | FetchQueued
    | AnnouncementsChanged
    | PolicyChanged
)
