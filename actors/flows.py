"""Lets code on the `PurgatoryActor`'s thread wait for other actors without blocking it.

A flow is a coroutine. It runs until it awaits a `Promise`, and goes on when a message keeps that
promise. There is no thread or event loop here, so the simulation runs the same code.
"""

import itertools
import logging
import sqlite3
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Generator, Hashable, Iterable
from typing import Any, Generic, TypeVar, TypeVarTuple

from purgatorio.actors.clock import Deadlines, later
from purgatorio.errors import PurgatorioError
from purgatorio.messages.base import Call, Done, Failure, Request
from purgatorio.messages.repositories import RepositoryRequest
from purgatorio.messages.store import Admit, Read, Write
from purgatorio.store.changes import Change

R = TypeVar("R")
T = TypeVar("T")
K = TypeVar("K", bound=Hashable)
Ts = TypeVarTuple("Ts")

Flow = Coroutine["Promise[Any]", None, object]

AT_ONCE = 256
"""When thousands of things are to be done, other messages get a word in between."""

_REPEAT_SECONDS = 60.0

log = logging.getLogger("purgatorio.engine")


class Promise(Generic[T]):
    """A value that is still to come. If it is an exception, awaiting it raises that."""

    __slots__ = ("_ready", "_value", "is_kept", "waiting")

    def __init__(self, ready: deque[Flow]) -> None:
        self.is_kept = False
        self.waiting: list[Flow] = []
        self._ready = ready

    def keep(self, value: T | Exception) -> None:
        """Only the first value counts."""
        if not self.is_kept:
            self.is_kept, self._value = True, value
            self._ready.extend(self.waiting)

    def __await__(self) -> Generator["Promise[Any]", None, T]:
        if not self.is_kept:
            yield self
        if isinstance(self._value, Exception):
            raise self._value
        return self._value


class Flows:
    """Is handed the time, and a way to send."""

    def __init__(self, send: Callable[[object], None]) -> None:
        self.now = self.wall = 0.0
        self.send = send
        self._ready: deque[Flow] = deque()
        self._tokens = itertools.count()
        self._expected: dict[int, Promise[Any]] = {}
        self._at_store: set[int] = set()
        self._at_repositories: set[int] = set()
        self._lull: Promise[None] | None = None
        self._logged_lately: set[str] = set()
        self._logged_since = 0.0
        self._conditions: dict[Promise[None], Callable[[], bool]] = {}
        self._alarms: Deadlines[tuple[Callable[[Any], object], Any]] = Deadlines()

    def start(self, flow: Flow) -> None:
        """Run it as far as it goes. A failure costs that flow alone."""
        try:
            flow.send(None).waiting.append(flow)
        except StopIteration:
            pass
        except Exception as error:
            log_failure(error)

    def call(self, action: Callable[[T], object], subject: T) -> None:
        """Like `start`, for an action that may or may not be a flow."""

        async def flow() -> None:
            if isinstance(result := action(subject), Awaitable):
                await result

        self.start(flow())

    def run(self, with_alarms: bool) -> None:
        """Go on with every flow that can."""
        due = itertools.islice(self._alarms.take_due(self.now), AT_ONCE if with_alarms else 0)
        while True:
            if self._ready:
                self.start(self._ready.popleft())
            elif alarm := next(due, None):
                self.call(*alarm)
            elif met := [promise for promise, holds in self._conditions.items() if holds()]:
                del self._conditions[met[0]]
                met[0].keep(None)
            else:
                return

    def promise(self) -> Promise[Any]:
        return Promise(self._ready)

    def expect(self) -> tuple[int, Promise[Any]]:
        """A token to send along, and the promise that its `Done` will keep."""
        token = next(self._tokens)
        return token, self._expected.setdefault(token, self.promise())

    def done(self, done: Done) -> None:
        answer = self._expected.pop(done.token)
        # Whoever waits for the store may only put the failure in a receipt that nobody reads.
        if isinstance(done.result, Failure) and (
            done.token in self._at_store or not answer.waiting
        ):
            self._log_unless_repeated(str(done.result))
        self._at_store.discard(done.token)
        self._at_repositories.discard(done.token)
        answer.keep(done.result)

    def _log_unless_repeated(self, text: str) -> None:
        """A full disk fails every write, so repeats are spaced out."""
        if self.now >= self._logged_since + _REPEAT_SECONDS:
            self._logged_lately, self._logged_since = set(), self.now
        if text not in self._logged_lately:
            self._logged_lately.add(text)
            log.error("%s", text)

    def ask(self, request: Request[T]) -> Promise[T]:
        token, answer = self.expect()
        if isinstance(request, Admit | Write | Read):
            self._at_store.add(token)
        elif isinstance(request, RepositoryRequest):
            self._at_repositories.add(token)
        self.send(Call(token, request))
        return answer

    def read(self, query: Callable[[sqlite3.Connection, *Ts], T], *arguments: *Ts) -> Promise[T]:
        return self.ask(Read.of(query, *arguments))

    def record(self, *changes: Change) -> None:
        """Write something that nobody waits for, and whose loss would break no promise."""
        self.ask(Write(changes))

    def awaits_store(self) -> bool:
        return bool(self._at_store)

    async def each(self, flow: Callable[[T], Awaitable[R]], subjects: Iterable[T]) -> list[R]:
        """Run it for many side by side. The first error is raised when all have ended."""
        queue, errors = deque(enumerate(subjects)), list[Exception]()
        results: dict[int, R] = {}

        async def work(ended: Promise[None]) -> None:
            while queue:
                place, subject = queue.popleft()
                try:
                    results[place] = await flow(subject)
                except Exception as error:
                    errors.append(error)
            ended.keep(None)

        workers: list[Promise[None]] = []
        while queue and len(workers) < AT_ONCE:
            workers.append(self.promise())
            self.start(work(workers[-1]))
        for ended in workers:
            await ended
        for error in errors[1:]:
            if not isinstance(error, PurgatorioError):
                log_failure(error)
        if errors:
            raise errors[0]
        return [results[place] for place in range(len(results))]

    def until(self, condition: Callable[[], bool]) -> Promise[None]:
        """The condition is tested whenever all flows have come to rest."""
        promise = self.promise()
        self._conditions[promise] = condition
        return promise

    def lull(self) -> Promise[None]:
        """The next moment at which neither the store nor a repository owes an answer."""
        if self._lull is None or self._lull.is_kept:
            self._lull = self.until(lambda: not (self._at_store or self._at_repositories))
        return self._lull

    def sleep(self, seconds: float) -> Promise[None]:
        promise = self.promise()
        self.set_alarm(self.after(seconds), promise.keep, None)
        return promise

    def after(self, seconds: float) -> float:
        return later(self.now, seconds)

    def set_alarm(self, at: float, action: Callable[[K], object], subject: K) -> None:
        """Call or start `action(subject)` then, in place of an earlier alarm for the same."""
        self._alarms.set((action, subject), at)

    def set_alarm_by(self, at: float, action: Callable[[K], object], subject: K) -> None:
        """Like `set_alarm`, unless it is set for sooner."""
        if at < self._alarms.get((action, subject)):
            self.set_alarm(at, action, subject)

    def cancel_alarm(self, action: Callable[[K], object], subject: K) -> None:
        self._alarms.cancel((action, subject))

    def next_alarm(self) -> float | None:
        return self._alarms.next()


def log_failure(error: Exception) -> None:
    if isinstance(error, PurgatorioError):
        log.warning("%s", error)
    else:
        log.error("a step in purgatory failed", exc_info=error)
