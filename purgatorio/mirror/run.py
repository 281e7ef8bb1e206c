"""Feeds a batch of events to the engine and waits until no more can be done for them."""

import time
from collections.abc import Callable, Iterable
from concurrent import futures
from concurrent.futures import Future
from typing import TypeVar

from actors.system import System
from grasp.errors import Refused
from grasp.git.directory import DataDirectory
from grasp.nip34.policy import Origin, Policy
from grasp.nostr import kinds
from grasp.nostr.event import Event, EventId, newest_first
from grasp.store.records import is_served
from grasp.store.schema import reading
from messages.reports import Receipt, Standing
from messages.requests import AwaitIdle, ServeStateless, SubmitEvent
from purgatorio.producers.files import Entry

R = TypeVar("R")

_IN_FLIGHT = 500
_REFRESH_SECONDS = 0.1


class OutOfTime(Exception):
    """The run's time limit has come."""


class MirrorRun:
    """`on_wait` is called ten times a second while the engine works."""

    def __init__(self, system: System, timeout: float | None, on_wait: Callable[[], None]) -> None:
        self.entries: dict[EventId, Entry] = {}
        """The genuine events, each with the place where it first stood."""
        self.malformed: list[Entry] = []
        self.receipts: dict[EventId, Receipt] = {}
        self._system = system
        self._policy = Policy(system.settings)
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._on_wait = on_wait

    def add(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            event = entry.event
            if event is None:
                self.malformed.append(entry)
            elif event.id not in self.entries or self.entries[event.id].event != event:
                try:
                    # Checked here too, so that a forgery cannot stand in for the real event.
                    self._policy.check_genuine(event)
                except Refused as refusal:
                    problem = str(refusal)
                    self.malformed.append(Entry(entry.source, entry.line, None, entry.id, problem))
                else:
                    self.entries.setdefault(event.id, entry)

    def finish(self) -> None:
        """Submit what was added and see it through. Raises `OutOfTime`."""
        events = [entry.event for entry in self.entries.values() if entry.event]
        fresh = sorted((event for event in events if event.id not in self.receipts), key=_order)
        self._submit(fresh)
        while True:
            self._wait(self._system.ask_later(AwaitIdle()))
            self._wait(self._system.ask_later(ServeStateless()))
            self._wait(self._system.ask_later(AwaitIdle()))
            # Parking is bounded, so what it dropped gets its chance here.
            parked = [e for e in events if self.receipts[e.id].standing is Standing.PARKED]
            with reading(DataDirectory(self._system.settings.data).database) as database:
                waiting = sorted((e for e in parked if not is_served(database, e.id)), key=_order)
            self._submit(waiting)
            if all(self.receipts[event.id].standing is Standing.PARKED for event in waiting):
                return

    def _submit(self, events: list[Event]) -> None:
        for start in range(0, len(events), _IN_FLIGHT):
            batch = events[start : start + _IN_FLIGHT]
            answers = [self._system.ask_later(SubmitEvent(event, Origin.FILE)) for event in batch]
            for answer in answers:
                receipt = self._wait(answer)
                self.receipts[receipt.id] = receipt

    def _wait(self, answer: "Future[R]") -> R:
        while not answer.done():
            if self._deadline is not None and time.monotonic() >= self._deadline:
                raise OutOfTime
            if not futures.wait([answer], _REFRESH_SECONDS).done:
                self._on_wait()
        return answer.result()


def _order(event: Event) -> tuple[int, tuple[int, EventId]]:
    """One order for any input, so the result is the same: what overrules others goes first."""
    stages = {kinds.VANISH: 0, kinds.DELETION: 1, kinds.ANNOUNCEMENT: 2, kinds.STATE: 3}
    rank = newest_first(event) if event.coordinate else (event.created_at, event.id)
    return stages.get(event.kind, 4), rank
