"""Feeds a batch of events to the engine and waits until no more can be done for them."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent import futures
from concurrent.futures import Future
from typing import TypeVar

from purgatorio.actors.system import System
from purgatorio.errors import Reason, Refused
from purgatorio.git.directory import DataDirectory
from purgatorio.messages.reports import Receipt, Standing
from purgatorio.messages.requests import (
    MAX_PARKED_BYTES,
    MAX_PARKED_EVENTS,
    AwaitIdle,
    Realign,
    ServeStateless,
    SkipDelays,
    SubmitEvent,
)
from purgatorio.mirror.damage import damaged_identifiers
from purgatorio.mirror.files import Entry
from purgatorio.mirror.supply import Supply, Want
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId, Pubkey, newest_first
from purgatorio.nostr.nip34.git_event import admission_stage
from purgatorio.nostr.nip34.policy import Origin
from purgatorio.store.database import reading
from purgatorio.store.records import is_served

R = TypeVar("R")

_IN_FLIGHT = 500
_REFRESH_SECONDS = 0.1
_SIGNAL_SECONDS = 1.0
"""Python acts on a signal that comes just before a wait, or to another thread, only after it."""


class OutOfTime(Exception):
    """The run's time limit has come."""


class MirrorRun:
    """`on_wait` is called ten times a second while the engine works.

    `origin` is that of all but git events, which always come as from a file.
    """

    def __init__(
        self,
        system: System,
        timeout: float | None,
        on_wait: Callable[[], None] | None,
        supply: Supply,
        origin: Origin = Origin.FILE,
    ) -> None:
        self.entries: dict[EventId, Entry] = {}
        """The genuine events, each with the place where it first stood."""
        self.malformed: list[Entry] = []
        self.receipts: dict[EventId, Receipt] = {}
        self.supply = supply
        self._system, self._origin = system, origin
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._on_wait = on_wait
        self._refreshed_at = time.monotonic()
        self._fresh: list[Event] = []
        self._parked: dict[EventId, int] = {}
        """With their sizes."""
        self._turned_away: set[EventId] = set()
        """For want of room, which releases will make."""
        self._outranked: defaultdict[Pubkey, list[Event]] = defaultdict(list)
        """By author, who may turn out to have deleted the newer version."""

    def mend(self) -> None:
        """Comes first: what is fetched on top of damage is refused, as if its source were bad."""
        damaged = damaged_identifiers(DataDirectory(self._system.settings.data))
        for identifier in damaged:
            self._wait(self._system.ask_later(Realign(identifier)))
        if damaged:
            self._wait(self._system.ask_later(AwaitIdle()))

    def add(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            event = entry.event
            if event is None:
                self.malformed.append(entry)
            elif event.id not in self.entries or self.entries[event.id].event != event:
                try:
                    # Checked here too, so that a forgery cannot stand in for the real event.
                    self._system.policy.check_genuine(event)
                except Refused as refusal:
                    problem = str(refusal)
                    self.malformed.append(Entry(entry.source, entry.line, None, entry.id, problem))
                else:
                    if self.entries.setdefault(event.id, entry) is entry:
                        self._fresh.append(event)

    def submit(self) -> None:
        """Submit what was added since the last time. Raises `OutOfTime`, as all that waits does."""
        fresh, self._fresh = self._fresh, []
        for author in {event.pubkey for event in fresh if event.kind in kinds.ERASERS}:
            fresh += self._outranked.pop(author, ())
        self._submit(sorted(fresh, key=_order))

    def borrow(self, wants: Sequence[Want]) -> None:
        """Ask the lenders ahead of the events, so that no hunt begins for what they have."""
        self._wait(self.supply.ask_later(wants))

    def finish(self, input_is_whole: bool = True) -> None:
        """See the events through. If some may be missing, no repository passes for stateless."""
        self.submit()
        while True:
            self._system.tell(SkipDelays())
            self._wait(self._system.ask_later(AwaitIdle()))
            if input_is_whole:
                self.serve_stateless()
                self._wait(self._system.ask_later(AwaitIdle()))
            if not self._submit_again():
                return

    def serve_stateless(self) -> None:
        # After a failed write, a state may be missing that is still to come.
        if not any(self.receipts[id].reason is Reason.ERROR for id in self._turned_away):
            self._wait(self._system.ask_later(ServeStateless()))

    def rescue_dropped(self) -> bool:
        """For a run that does not finish: resubmit what found no room. Return if any got in."""
        parked = self._parked
        overflows = len(parked) >= MAX_PARKED_EVENTS or sum(parked.values()) >= MAX_PARKED_BYTES
        rescued = False
        while (overflows or self._turned_away) and self._submit_again():
            rescued = True
        return rescued

    def patience(self) -> float:
        """How long a caller may wait for something else before it asks again."""
        now = time.monotonic()
        left = math.inf if self._deadline is None else self._deadline - now
        if left <= 0:
            raise OutOfTime
        if self._on_wait and now - self._refreshed_at >= _REFRESH_SECONDS:
            self._refreshed_at = now
            self._on_wait()
        return min(left, _REFRESH_SECONDS if self._on_wait else _SIGNAL_SECONDS)

    def _submit_again(self) -> bool:
        """Purgatory and parking are bounded: retry what they dropped. Return if any got in."""
        with reading(DataDirectory(self._system.settings.data).database) as database:
            self._parked = {id: n for id, n in self._parked.items() if not is_served(database, id)}
        ids = (*self._parked, *self._turned_away)
        waiting = [event for id in ids if (event := self.entries[id].event)]
        self._submit(sorted(waiting, key=_order))
        return len(self._parked) + len(self._turned_away) < len(waiting)

    def _submit(self, events: list[Event]) -> None:
        for start in range(0, len(events), _IN_FLIGHT):
            batch = events[start : start + _IN_FLIGHT]
            answers = [self._system.ask_later(self._request(event)) for event in batch]
            for event, answer in zip(batch, answers, strict=True):
                receipt = self.receipts[event.id] = self._wait(answer)
                self._parked.pop(event.id, None)
                self._turned_away.discard(event.id)
                if receipt.standing is Standing.PARKED:
                    self._parked[event.id] = len(event.to_json())
                elif receipt.is_worth_repeating:
                    self._turned_away.add(event.id)
                elif receipt.standing is Standing.SUPERSEDED:
                    self._outranked[event.pubkey].append(event)
        if any(event.kind in kinds.GIT for event in events):
            self._wait(self.supply.ask_later())

    def _request(self, event: Event) -> SubmitEvent:
        return SubmitEvent(event, Origin.FILE if event.kind in kinds.GIT else self._origin)

    def _wait(self, answer: "Future[R]") -> R:
        while not answer.done():
            futures.wait([answer], self.patience())
        return answer.result()


def _order(event: Event) -> tuple[int, tuple[int, EventId]]:
    """One order for any input, so the result is the same."""
    rank = newest_first(event) if event.coordinate else (event.created_at, event.id)
    return admission_stage(event), rank
