"""The real actor system under a clock that moves only when told."""

from concurrent import futures
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from typing import Any, ClassVar, Self, TypeVar
from unittest import mock

import freezegun
import freezegun.api
import freezegun.config

from purgatorio.actors.clock import later
from purgatorio.actors.system import System, start
from purgatorio.errors import PurgatorioError, Stopped
from purgatorio.git.fetch.contract import Fetcher
from purgatorio.messages.base import Request
from purgatorio.messages.notices import Notice
from purgatorio.messages.reports import Traced
from purgatorio.settings import Settings
from purgatorio.testing.scripted import ScriptedFetcher

R = TypeVar("R")

START = "2030-01-01"

# These wait with timeouts, so they need real time. Everything that they call gets frozen time.
_REAL_TIME = [
    "threading",
    "queue",
    "pykka.",
    "asyncio.",
    "_pytest.",
    "concurrent.",
    "subprocess",
    "selectors",
]
_GLANCE_SECONDS = 0.002
_GLANCES = 30_000
_ANY_BACKLOG = 1 << 60


def settle(system: System) -> None:
    """Run all that is due. Returns when every actor is idle, or blocked by a `ScriptedFetcher`.

    Nothing tells an actor that frozen time has moved, so call this after each `tick`.
    """
    _settle(system)


def _settle(system: System) -> float | None:
    """Return the next deadline. Only two equal sweeps prove that no message is under way."""
    previous = None
    while True:
        if system.stopped.done():
            raise Stopped("the system has stopped")
        vitals = system.vitals(timeout=60)
        # A probe makes an actor look at its alarm, so a `Wake` may be in the inbox.
        sweep = ([(one.name, one.handled, one.inbox) for one in vitals], _sweep_workers(system))
        if sweep == previous:
            now = system._wiring.clock.now()
            return min((v.alarm for v in vitals if v.alarm and v.alarm > now), default=None)
        previous = sweep


def _sweep_workers(system: System) -> list[int | None]:
    """How many messages each has handled, or None if the script blocks it."""
    fetcher, probes = system._fetcher, {worker: worker.probe() for worker in system._workers}
    for _ in range(_GLANCES):
        busy = {worker: probe for worker, probe in probes.items() if not probe.done()}
        blocked = fetcher._blocked_workers() if isinstance(fetcher, ScriptedFetcher) else set()
        if blocked.issuperset(busy):
            return [None if one in busy else probes[one].result().handled for one in probes]
        futures.wait(busy.values(), _GLANCE_SECONDS, futures.FIRST_COMPLETED)
    raise TimeoutError("a fetch neither ends nor is blocked by the script")


class FrozenSystem:
    """A context manager. Every method returns only when the actors have nothing left to do."""

    _time: Any
    _running: ClassVar[dict[str, "FrozenSystem"]] = {}

    def __init__(
        self,
        settings: Settings,
        fetcher: Fetcher | None = None,
        start: datetime | str | None = None,
    ) -> None:
        """Without a `fetcher` of your own, `self.fetcher` plays the hosts.

        Without a `start`, it shares the clock of a `freeze_time` around it, or starts in 2030.
        """
        self.settings = settings
        self.fetcher = fetcher if isinstance(fetcher, ScriptedFetcher) else ScriptedFetcher()
        self.notices: list[Notice] = []
        """Every notice so far."""
        self.messages: list[Traced] = []
        """Every message so far."""
        self._used_fetcher = fetcher or self.fetcher
        self._start_time = start
        self._exit = ExitStack()
        self._system: System | None = None

    @property
    def system(self) -> System:
        if self._system is None:
            raise PurgatorioError("use it as in `with FrozenSystem(settings) as kit:`")
        return self._system

    def __enter__(self) -> Self:
        # Two threads may enter at once, and `setdefault` lets only one of them win.
        if self._running.get("kit") or self._running.setdefault("kit", self) is not self:
            raise PurgatorioError(
                "a process has one frozen clock, and so one FrozenSystem at a time; for several"
                " systems, start() them inside freeze_time, and settle() each after a tick"
            )
        with ExitStack() as stack:
            stack.callback(self._running.clear)
            self._freeze(stack)
            self._start()
            stack.callback(lambda: self.system.stop())
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()
        self._collect()

    def ask(self, request: Request[R]) -> R:
        answer = self.system.ask_later(request)
        self.settle()
        if answer.cancel():
            raise TimeoutError(f"{type(request).__name__} cannot be answered until time moves")
        return answer.result()

    def advance(self, seconds: float) -> None:
        """Move the clock, stopping at each deadline on the way."""
        clock = self.system._wiring.clock
        end = later(clock.now(), seconds)
        alarm = _settle(self.system)
        while (now := clock.now()) < end:
            stop = end if alarm is None else min(alarm, end)
            self._time.tick(timedelta(seconds=later(stop, -now)))
            alarm = _settle(self.system)
        self._collect()

    def restart(self, down_for: float = 0.0) -> None:
        """Stop, if it still runs; let time pass; and start again on the same data."""
        if not self.system.stopped.done():
            self.settle()
        self.system.stop()
        self._collect()
        self._time.tick(timedelta(seconds=down_for))
        self._start()

    def settle(self) -> None:
        """Wait until every actor is idle or blocked by the script."""
        _settle(self.system)
        self._collect()

    def _freeze(self, stack: ExitStack) -> None:
        moment, outer = self._start_time, freezegun.api.freeze_factories[-1:]
        if moment is None and outer:
            if isinstance(outer[0], freezegun.api.FrozenDateTimeFactory):
                self._time = outer[0]
                return
            moment = datetime.now(UTC)  # The outer clock ticks by itself, and ours must not.
        # Left alone, freezegun gives actor threads real time whenever their stack is shallow.
        patch = mock.patch.object
        stack.enter_context(patch(freezegun.api, "call_stack_inspection_limit", 1))
        stack.enter_context(patch(freezegun.config.settings, "default_ignore_list", _REAL_TIME))
        self._time = stack.enter_context(freezegun.freeze_time(moment or START, real_asyncio=True))

    def _start(self) -> None:
        self._system = start(self.settings, fetcher=self._used_fetcher)
        self._subscription = self.system.subscribe(backlog=_ANY_BACKLOG)
        self._trace = self.system.trace(_ANY_BACKLOG)
        self.settle()

    def _collect(self) -> None:
        self.notices += self._subscription.drain()
        self.messages += self._trace.drain()
