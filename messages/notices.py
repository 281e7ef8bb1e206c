"""What subscribers are told. Three of the notices are the entries of the change feed."""

from msgspec import Struct

from purgatorio.git.fetch.contract import FetchOutcome
from purgatorio.nostr.event import Event
from purgatorio.store.feed import Dropped as Dropped
from purgatorio.store.feed import RefsChanged as RefsChanged
from purgatorio.store.feed import Released as Released


class Held(Struct, frozen=True):
    """An event is in purgatory."""

    event: Event


class HuntEnded(Struct, frozen=True):
    identifier: str
    complete: bool


class FetchBegan(Struct, frozen=True):
    identifier: str
    url: str
    wanted: int


class FetchEnded(Struct, frozen=True):
    identifier: str
    url: str
    outcome: FetchOutcome
    received: int
    """Bytes."""


class FetchQueued(Struct, frozen=True):
    """A domain had no capacity, so the identifier waits for its turn there."""

    identifier: str
    domain: str


class AnnouncementsChanged(Struct, frozen=True):
    """An announcement with this identifier came, went, was replaced or was released."""

    identifier: str


class PolicyChanged(Struct, frozen=True):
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
