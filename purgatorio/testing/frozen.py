"""The real actor system under a clock that moves only when told."""

from contextlib import ExitStack
from datetime import timedelta
from typing import Self, TypeVar
from unittest import mock

import freezegun
import freezegun.api
import freezegun.config
import pykka

from purgatorio.actors.base import Probe
from purgatorio.actors.clock import later
from purgatorio.actors.system import System
from purgatorio.git.fetch.contract import Fetcher
from purgatorio.messages.base import Request
from purgatorio.messages.notices import Notice
from purgatorio.messages.reports import Vitals
from purgatorio.settings import Settings
from purgatorio.testing.fetcher import ScriptedFetcher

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


class FrozenSystem:
    """A context manager. Every method returns only when the actors have nothing left to do."""

    system: System

    def __init__(self, settings: Settings, fetcher: Fetcher | None = None) -> None:
        """Without a `fetcher` of your own, `self.fetcher` plays the hosts."""
        self.settings = settings
        self.fetcher = ScriptedFetcher()
        self.notices: list[Notice] = []
        """Every notice so far."""
        self._own_fetcher = fetcher
        self._exit = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            # Left alone, freezegun gives actor threads real time whenever their stack is shallow.
            patch = mock.patch.object
            stack.enter_context(patch(freezegun.api, "call_stack_inspection_limit", 1))
            stack.enter_context(patch(freezegun.config.settings, "default_ignore_list", _REAL_TIME))
            self._time = stack.enter_context(freezegun.freeze_time(START, real_asyncio=True))
            self._start()
            stack.callback(lambda: self.system.stop())
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    def ask(self, request: Request[R]) -> R:
        answer = self.system.ask_later(request)
        self.settle()
        if not answer.done():
            raise TimeoutError(f"{type(request).__name__} cannot be answered until time moves")
        return answer.result()

    def advance(self, seconds: float) -> None:
        """Move the clock, stopping at each deadline on the way."""
        clock = self.system._wiring.clock
        end = later(clock.now(), seconds)
        alarm = self._settle()
        while (now := clock.now()) < end:
            stop = end if alarm is None else min(alarm, end)
            self._time.tick(timedelta(seconds=later(stop, -now)))
            alarm = self._settle()

    def restart(self, down_for: float = 0.0) -> None:
        """Stop cleanly, let time pass, and start again on the same data."""
        self.settle()
        self.system.stop()
        self._time.tick(timedelta(seconds=down_for))
        self._start()

    def settle(self) -> None:
        """Wait until every actor is idle or blocked by the script."""
        self._settle()

    def _start(self) -> None:
        self.system = System(self.settings, self._own_fetcher or self.fetcher)
        self._subscription = self.system.subscribe()
        self.settle()

    def _settle(self) -> float | None:
        """Return the next deadline. Only two equal sweeps prove that no message is under way."""
        previous = None
        while True:
            vitals = self.system.vitals(timeout=60)
            # A probe makes an actor look at its alarm, so a `Wake` may be in the inbox.
            sweep = ([(one.name, one.handled, one.inbox) for one in vitals], self._sweep_workers())
            if sweep == previous:
                self.notices += self._subscription.drain()
                now = self.system._wiring.clock.now()
                return min((v.alarm for v in vitals if v.alarm and v.alarm > now), default=None)
            previous = sweep

    def _sweep_workers(self) -> list[int | None]:
        probes = [ref.actor.ask(Probe(), block=False) for ref in self.system._workers]
        for _ in range(_GLANCES):
            counts = [_handled(probe, 0) for probe in probes]
            if counts.count(None) <= self.fetcher._count_waiting():
                return counts
            _handled(probes[counts.index(None)], _GLANCE_SECONDS)
        raise TimeoutError("a fetch neither ends nor is blocked by the script")


def _handled(probe: "pykka.Future[tuple[Vitals, object]]", timeout: float) -> int | None:
    try:
        return probe.get(timeout=timeout)[0].handled
    except pykka.Timeout:
        return None
