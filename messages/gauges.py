"""The reports that `status` shows. They are apart from the others, so that it loads no engine."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class QueueEntry:
    identifier: str
    due_in: float | None
    """None while a hunt runs and no further one has been asked for."""
    attempts: int
    hunting: bool


@dataclass(frozen=True, slots=True)
class HeldCount:
    announcements: int
    states: int
    pull_requests: int
    placeholders: int
    parked: int
    bytes: int
    oldest_age: float

    @property
    def events(self) -> int:
        return self.announcements + self.states + self.pull_requests


@dataclass(frozen=True, slots=True)
class DomainState:
    domain: str
    in_flight: int
    max_concurrent: int
    window_used: int
    max_per_minute: int
    queued: int
    paused_for: float
    down: tuple[str, ...] = ()
    """Its HOST:PORT endpoints whose last connection failed."""


@dataclass(frozen=True, slots=True)
class ActorState:
    """What an actor is doing, as seen from outside."""

    name: str
    inbox: int
    handling: str | None
    busy_for: float
    """With that one message."""
    stuck: bool
