"""What pykka leaves to us: typed addresses, alarms and supervision."""

import logging
import zlib
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

import pykka

from purgatorio.actors.clock import Clock
from purgatorio.messages.base import Call, M_contra
from purgatorio.messages.packer import PackRequest
from purgatorio.messages.pool import PoolMessage
from purgatorio.messages.purgatory import PurgatoryMessage
from purgatorio.messages.reports import Vitals
from purgatorio.messages.repository import RepositoryMessage
from purgatorio.messages.store import StoreMessage
from purgatorio.messages.timer import SetAlarm
from purgatorio.settings import Settings

M = TypeVar("M")

log = logging.getLogger("purgatorio.actors")


class Probe:
    """Asked of any actor, without counting as work. It answers with its vitals and its children."""


@dataclass(frozen=True, slots=True)
class Ref(Generic[M_contra]):
    """An actor's address."""

    actor: "pykka.ActorRef[Any]"

    def tell(self, message: M_contra) -> None:
        # Nobody listens once the system stops, and by then nothing is owed.
        with suppress(pykka.ActorDeadError):
            self.actor.tell(message)


@dataclass(frozen=True, slots=True)
class Wiring:
    """Everybody's address. It is the first message that each actor gets."""

    settings: Settings
    clock: Clock
    purgatory: Ref[PurgatoryMessage]
    store: Ref[StoreMessage]
    pool: Ref[PoolMessage]
    timer: Ref[SetAlarm]
    repositories: tuple[Ref[RepositoryMessage], ...]
    copier: Ref[Call[PackRequest]]
    packer: Ref[Call[PackRequest]]
    interrupts: Ref[Callable[[], object]]
    """Cancelling a fetch closes sockets and may run a caller's code, so it is done aside."""
    stopped: Callable[[str], None]
    """Told the name of each actor that stops."""

    def repository(self, identifier: str) -> Ref[RepositoryMessage]:
        return self.repositories[zlib.crc32(identifier.encode()) % len(self.repositories)]


class Actor(pykka.ThreadingActor, Generic[M]):
    """A failing handler costs its one message."""

    # A worker stuck in a DNS lookup cannot be interrupted, and must not hold up the exit.
    use_daemon_thread = True
    wiring: Wiring

    def __init__(self, inbox: "SimpleQueue[Any] | None" = None) -> None:
        super().__init__()
        # It takes a message in a fraction of the time that pykka's default queue does.
        self._inbox = self.actor_inbox = self.actor_ref.actor_inbox = inbox or SimpleQueue()
        self.ref: Ref[Any] = Ref(self.actor_ref)
        self.children: dict[str, Ref[Any]] = {}
        self._handled = 0
        self._alarm: float | None = None

    def handle(self, message: M) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Let go of what the actor owns."""

    def wake_at(self, at: float | None, now: float) -> None:
        """Make sure of a `Wake` no later than `at`. One that comes early does no harm."""
        if self._alarm is not None and self._alarm <= now:
            self._alarm = None
        if at is not None and (self._alarm is None or at < self._alarm):
            self._alarm = at
            self.wiring.timer.tell(SetAlarm(self.ref, at))

    def on_receive(self, message: Any) -> object:
        name = type(self).__name__
        if isinstance(message, Probe):
            vitals = Vitals(name, self._handled, self._inbox.qsize(), self._alarm)
            return vitals, list(self.children.values())
        if isinstance(message, Wiring):
            self.wiring = message
            return None
        self._handled += 1
        try:
            self.handle(message)
        except Exception:
            log.exception("%s failed to handle %s", name, type(message).__name__)
        except BaseException:
            # Left to pykka, this would stop every actor in the process, ours or not.
            log.exception("%s died", name)
            self.stop()
        return None

    def on_stop(self) -> None:
        try:
            self.close()
        finally:
            self.wiring.stopped(type(self).__name__)


class Aside(Actor[Callable[[], object]]):
    """Calls what could stall another actor. Unlike a thread pool, it still works at exit."""

    def handle(self, message: Callable[[], object]) -> None:
        with suppress(SystemExit):
            message()


def settle(future: "Future[Any]", value: object) -> None:
    """Complete a future, unless its asker has given up or somebody was quicker."""
    with suppress(InvalidStateError):
        if isinstance(value, BaseException):
            future.set_exception(value)
        else:
            future.set_result(value)
