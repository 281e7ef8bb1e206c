"""What pykka leaves to us: typed addresses, alarms and supervision."""

import logging
import time
import zlib
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar, cast

import pykka
from msgspec import Struct, field

from purgatorio.actors.clock import Clock
from purgatorio.actors.tap import Tap, name_of, this_thread, unwrapped
from purgatorio.messages.base import Call, M_contra, Wake
from purgatorio.messages.gauges import ActorState
from purgatorio.messages.packer import PackRequest
from purgatorio.messages.pool import PoolMessage
from purgatorio.messages.purgatory import PurgatoryMessage
from purgatorio.messages.reports import Vitals
from purgatorio.messages.repositories import RepositoryMessage
from purgatorio.messages.store import StoreMessage
from purgatorio.settings import Settings
from purgatorio.store.database import ReadPool

M = TypeVar("M")

_LONGEST_SLEEP = 86400.0

_real_seconds = partial(time.clock_gettime, time.CLOCK_MONOTONIC)
"""A test that freezes time leaves this clock running."""

log = logging.getLogger("purgatorio.actors")


class _Probe(Struct, frozen=True):
    """Asked of any actor, without counting as work or being traced."""

    reply: "Future[Vitals]"


class Ref(Struct, Generic[M_contra], frozen=True):
    """An actor's address."""

    actor: "pykka.ActorRef[Any]"

    def tell(self, message: M_contra) -> None:
        try:  # noqa: SIM105 - `suppress` would add a third to the cost of a message.
            self.actor.tell(message)
        except pykka.ActorDeadError:
            pass  # Nobody listens once the system stops, and by then nothing is owed.


class Wiring(Struct, frozen=True):
    """Everybody's address. Each actor is given it before its first message."""

    settings: Settings
    clock: Clock
    readers: ReadPool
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
    tap: Tap = field(default_factory=Tap)

    def repository(self, identifier: str) -> Ref[RepositoryMessage]:
        return self.repositories[zlib.crc32(identifier.encode()) % len(self.repositories)]


class _Inbox(SimpleQueue[Any]):
    """Faster than pykka's own queue. It tells the tap of each message, and rings the alarm."""

    owner: "Actor[Any]"

    def put(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
        if type(item.message) is not _Probe:
            self.owner.wiring.tap.note(self.owner.name, item.message)
        self.put_nowait(item)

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
        self.name = type(self).__name__
        self.ref: Ref[Any] = Ref(self.actor_ref)
        self.children: dict[str, Ref[Any]] = {}
        self.alarm: float | None = None
        """When the actor wants a `Wake`."""
        self.is_retired = False
        self.ended: Future[None] = Future()
        self._probes: set[Future[Vitals]] = set()
        self._handled = 0
        self._handling: tuple[object, float] | None = None

    def handle(self, message: M) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Let go of what the actor owns."""

    def retire(self) -> None:
        """Stop, without that counting as a death."""
        self.is_retired = True
        self.stop()

    def probe(self) -> "Future[Vitals]":
        """Answered once the messages before it are handled, or the actor has stopped."""
        reply: Future[Vitals] = Future()
        self._probes.add(reply)
        self.ref.tell(_Probe(reply))
        if self.ended.done():
            self._answer_probe(reply)
        return reply

    def state(self, patience: float) -> ActorState:
        """Read from any thread, since a stuck actor could not answer."""
        if (handling := self._handling) is None:
            return ActorState(self.name, self._inbox.qsize(), None, 0.0, stuck=False)
        name, seconds = name_of(unwrapped(handling[0])), _real_seconds() - handling[1]
        return ActorState(self.name, self._inbox.qsize(), name, seconds, seconds > patience)

    def mind_alarm(self) -> float | None:
        """Ring it if it is due. Return the seconds until it is, if it is still set."""
        if self.alarm is not None:
            if (seconds := self.alarm - self.wiring.clock.now()) > 0:
                return seconds
            self.alarm = None
            self.ref.tell(Wake())
        return None

    def on_start(self) -> None:
        this_thread.actor = self

    def on_receive(self, message: Any) -> None:
        if type(message) is _Probe:
            self._answer_probe(message.reply)
            return
        self._handled += 1
        self._handling = (message, _real_seconds())
        try:
            self.handle(message)
        except Exception:
            log.exception("%s failed to handle %s", self.name, name_of(unwrapped(message)))
        except BaseException:
            # Left to pykka, this would stop every actor in the process, ours or not.
            log.exception("%s died", self.name)
            self.stop()
        self._handling = None

    def on_stop(self) -> None:
        try:
            self.close()
        finally:
            self.ended.set_result(None)
            for reply in self._probes.copy():
                self._answer_probe(reply)
            if not self.is_retired:
                self.wiring.stopped(self.name)

    def _answer_probe(self, reply: "Future[Vitals]") -> None:
        self._probes.discard(reply)
        settle(reply, Vitals(type(self).__name__, self._handled, self._inbox.qsize(), self.alarm))


def actor_at(address: "pykka.ActorRef[Any]") -> Actor[Any]:
    return cast(_Inbox, address.actor_inbox).owner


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
