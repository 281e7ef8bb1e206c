"""What pykka leaves to us: typed addresses, alarms and supervision."""

import logging
import zlib
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

import pykka

from purgatorio.actors.clock import Clock
from purgatorio.messages.base import Call, M_contra, Wake
from purgatorio.messages.packer import PackRequest
from purgatorio.messages.pool import PoolMessage
from purgatorio.messages.purgatory import PurgatoryMessage
from purgatorio.messages.reports import Vitals
from purgatorio.messages.repository import RepositoryMessage
from purgatorio.messages.store import StoreMessage
from purgatorio.settings import Settings

M = TypeVar("M")

_LONGEST_SLEEP = 86400.0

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
    repositories: tuple[Ref[RepositoryMessage], ...]
    copier: Ref[Call[PackRequest]]
    packer: Ref[Call[PackRequest]]
    interrupts: Ref[Callable[[], object]]
    """Cancelling a fetch closes sockets and may run a caller's code, so it is done aside."""
    stopped: Callable[[str], None]
    """Told the name of each actor that stops."""

    def repository(self, identifier: str) -> Ref[RepositoryMessage]:
        return self.repositories[zlib.crc32(identifier.encode()) % len(self.repositories)]


class _Inbox(SimpleQueue[Any]):
    """Faster than pykka's own queue, and it tells its actor `Wake` when the alarm is due."""

    owner: "Actor[Any]"

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        while (patience := self.owner.mind_alarm()) is not None:
            with suppress(Empty):
                return super().get(timeout=min(patience, _LONGEST_SLEEP))
        return super().get()


class Actor(pykka.ThreadingActor, Generic[M]):
    """A failing handler costs its one message."""

    # A worker stuck in a DNS lookup cannot be interrupted, and must not hold up the exit.
    use_daemon_thread = True
    wiring: Wiring

    def __init__(self) -> None:
        super().__init__()
        self._inbox = self.actor_inbox = self.actor_ref.actor_inbox = _Inbox()
        self._inbox.owner = self
        self.ref: Ref[Any] = Ref(self.actor_ref)
        self.children: dict[str, Ref[Any]] = {}
        self.alarm: float | None = None
        """When the actor wants a `Wake`."""
        self._handled = 0

    def handle(self, message: M) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Let go of what the actor owns."""

    def mind_alarm(self) -> float | None:
        """Ring it if it is due. Return the seconds until it is, if it is still set."""
        if self.alarm is not None:
            if (seconds := self.alarm - self.wiring.clock.now()) > 0:
                return seconds
            self.alarm = None
            self.ref.tell(Wake())
        return None

    def on_receive(self, message: Any) -> object:
        name = type(self).__name__
        if isinstance(message, Probe):
            vitals = Vitals(name, self._handled, self._inbox.qsize(), self.alarm)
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
