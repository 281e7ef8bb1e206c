"""What pykka leaves to us: typed addresses, supervision and answers that come later."""

import logging
import zlib
from collections.abc import Callable
from concurrent.futures import Executor, Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, Generic, TypeVar, cast

import pykka

from purgatorio.actors.clock import Clock
from purgatorio.errors import Stopped
from purgatorio.messages.base import Call
from purgatorio.messages.packer import PackRequest
from purgatorio.messages.pool import PoolMessage
from purgatorio.messages.purgatory import PurgatoryMessage
from purgatorio.messages.reports import Vitals
from purgatorio.messages.repository import RepositoryMessage
from purgatorio.messages.store import StoreMessage
from purgatorio.messages.timer import SetAlarm, TimerMessage
from purgatorio.settings import Settings

M = TypeVar("M")
M_contra = TypeVar("M_contra", contravariant=True)

log = logging.getLogger("purgatorio.actors")


@dataclass(frozen=True, slots=True)
class Probe:
    """Answered by every actor, without counting as work: its vitals, and its children."""

    reply: "Future[tuple[Vitals, tuple[Ref[Any], ...]]]"


class Ref(Generic[M_contra]):
    """An actor's address."""

    __slots__ = ("actor",)

    def __init__(self, actor: "pykka.ActorRef[Any]") -> None:
        self.actor = actor

    def tell(self, message: M_contra) -> None:
        self.deliver(message)

    def deliver(self, message: object) -> None:
        # Nobody listens once the system stops, and by then nothing is owed.
        with suppress(pykka.ActorDeadError):
            self.actor.tell(message)

    def probe(self) -> "Future[tuple[Vitals, tuple[Ref[Any], ...]]]":
        probe = Probe(Future())
        self.put(probe, probe.reply)
        return probe.reply

    def put(self, message: object, reply: "Future[Any]") -> None:
        """Deliver a message whose `reply` must not be left open if the actor has stopped."""
        self.deliver(message)
        if not self.actor.is_alive():
            settle(reply, Stopped("the system has stopped"))

    def inbox_depth(self) -> int:
        return cast("SimpleQueue[object]", self.actor.actor_inbox).qsize()


@dataclass(frozen=True, slots=True)
class Wiring:
    """Everybody's address. It is the first message that each actor gets."""

    settings: Settings
    clock: Clock
    purgatory: Ref[PurgatoryMessage]
    store: Ref[StoreMessage]
    pool: Ref[PoolMessage]
    timer: Ref[TimerMessage]
    repositories: tuple[Ref[RepositoryMessage], ...]
    copier: Ref[Call[PackRequest]]
    packer: Ref[Call[PackRequest]]
    interrupts: Executor
    """Cancelling a fetch closes sockets and may run a caller's code, so it is done aside."""
    died: Callable[[str], None]

    def repository(self, identifier: str) -> Ref[RepositoryMessage]:
        return self.repositories[zlib.crc32(identifier.encode()) % len(self.repositories)]


@dataclass(frozen=True, slots=True)
class Dismiss:
    """Stop on purpose. Any other way of stopping brings the system down."""

    gone: "Future[None]"


class Actor(pykka.ThreadingActor, Generic[M]):
    """A failing handler costs its one message."""

    # A worker stuck in a DNS lookup cannot be interrupted, and must not hold up the exit.
    use_daemon_thread = True
    wiring: Wiring

    def __init__(self, inbox: "SimpleQueue[Any] | None" = None) -> None:
        super().__init__()
        # It takes a message in a fraction of the time that pykka's default queue does.
        self.actor_inbox = self.actor_ref.actor_inbox = inbox or SimpleQueue()
        self.ref: Ref[Any] = Ref(self.actor_ref)
        self._handled = 0
        self._dismissal: Dismiss | None = None
        self._alarm: float | None = None

    def handle(self, message: M) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Let go of what the actor owns."""

    def turn_away(self, message: object) -> None:
        """Called for each message that is still unread when the actor stops."""
        if isinstance(message, Probe):
            settle(message.reply, Stopped("the actor has stopped"))

    def children(self) -> tuple[Ref[Any], ...]:
        return ()

    def dismiss(self, dismissal: Dismiss | None = None) -> None:
        self._dismissal = dismissal or Dismiss(Future())
        self.stop()

    def wake_at(self, at: float | None, now: float) -> None:
        """Make sure of a `Wake` no later than `at`. One that comes early does no harm."""
        if self._alarm is not None and self._alarm <= now:
            self._alarm = None
        if at is not None and (self._alarm is None or at < self._alarm):
            self._alarm = at
            self.wiring.timer.tell(SetAlarm(self.ref, at))

    def on_receive(self, message: Any) -> None:
        name = type(self).__name__
        if isinstance(message, Probe):
            vitals = Vitals(name, self._handled, self.ref.inbox_depth(), self._alarm)
            settle(message.reply, (vitals, self.children()))
        elif isinstance(message, Wiring):
            self.wiring = message
        elif isinstance(message, Dismiss):
            self.dismiss(message)
        else:
            self._handled += 1
            try:
                self.handle(message)
            except Exception:
                log.exception("%s failed to handle %s", name, type(message).__name__)
            except BaseException:
                # Left to pykka, this would stop every actor in the process, ours or not.
                log.exception("%s died", name)
                self.stop()

    def on_stop(self) -> None:
        try:
            while not self.actor_inbox.empty():
                self.turn_away(self.actor_inbox.get().message)
            self.close()
        finally:
            if self._dismissal:
                settle(self._dismissal.gone, None)
            else:
                self.wiring.died(f"the {type(self).__name__} died")


def settle(future: "Future[Any]", value: object) -> None:
    """Complete a future, unless its asker has given up or somebody was quicker."""
    with suppress(InvalidStateError):
        if isinstance(value, BaseException):
            future.set_exception(value)
        else:
            future.set_result(value)
