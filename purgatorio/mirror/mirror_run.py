"""Feeds a batch of events to the engine and waits until no more can be done for them."""

import logging
import math
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from concurrent import futures
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct

from purgatorio.actors.system import System
from purgatorio.errors import PurgatorioError, Reason, cause_of
from purgatorio.git.directory import DataDirectory
from purgatorio.messages.reports import Receipt, Standing
from purgatorio.messages.requests import (
    MAX_PARKED_BYTES,
    MAX_PARKED_EVENTS,
    AwaitIdleOrStuck,
    GetQueue,
    Realign,
    RemoveFromQueue,
    RunUpkeep,
    ServeStateless,
    SkipDelays,
    SubmitEvent,
    SubmitEvents,
)
from purgatorio.mirror.choice import Choice
from purgatorio.mirror.damage import Damage, Inspection
from purgatorio.mirror.event_files import SourceItem
from purgatorio.mirror.ledger import Listing
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId, Pubkey, newest_first
from purgatorio.nostr.keys import Signer
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.git_event import ADMISSION_STAGES, admission_stage
from purgatorio.nostr.nip34.policy import Origin
from purgatorio.settings import DAY, Settings
from purgatorio.store.feed import last_seq, ref_changes_after
from purgatorio.store.lookups import mirrored_among, served_among, served_events
from purgatorio.store.records import former_objects

if TYPE_CHECKING:  # Most runs have no lenders.
    from purgatorio.mirror.supply import Supply, Want

R = TypeVar("R")

log = logging.getLogger("purgatorio.mirror")

_IN_FLIGHT = 500
_SWEEP_SECONDS = 20 * 3600
"""Less than a day, since a nightly run does not start at the same second each time."""
_REFRESH_SECONDS = 0.1
_SIGNAL_SECONDS = 1.0
"""Python acts on a signal that comes just before a wait, or to another thread, only after it."""


class OutOfTime(Exception):
    """The run's time limit has come."""


class CaughtUp(Struct, frozen=True):
    """Every relay has given what it will."""

    errors: tuple[str, ...] = ()
    """Sources that could not be read."""
    gaps: tuple[str, ...] = ()
    is_whole: bool = True
    """No event is known to be outstanding, so a repository without a state really has none."""
    listings: tuple[Listing, ...] = ()


def start_engine(settings: Settings, member_key: Signer | None) -> System:
    """What is read with a member's key stays private."""
    if not (member_key or settings.private or DataDirectory(settings.data).is_private):
        return System(settings, None)
    from purgatorio.peers.credentials import DiscreetFetcher

    settings = replace(settings, private=True)
    return System(settings, partial(DiscreetFetcher, key=member_key))


class MirrorRun:
    """`origin` is that of all but git events, which always come as from a file.

    Without a `choice`, nothing is left out.
    """

    def __init__(
        self,
        system: System,
        timeout: float | None,
        supply: "Supply | None" = None,
        origin: Origin = Origin.FILE,
        choice: Choice | None = None,
    ) -> None:
        self._choice = choice or Choice(Settings())
        self.inspection = Inspection(system, self._choice.wants, self.patience)
        self.is_cut_short = False
        self.stuck: dict[str, str] = {}
        """The identifiers whose repositories cannot be written, each with the cause."""
        self.reading: tuple[str, ...] = ()
        """The relays that have more to give."""
        self.caught_up: CaughtUp | None = None
        """How things stood when they had last given all they had."""
        self.entries: dict[EventId, SourceItem] = {}
        """The genuine events, each with the place where it first stood."""
        self.malformed: list[SourceItem] = []
        self.receipts: dict[EventId, Receipt] = {}
        self.supply = supply
        self._system, self._origin = system, origin
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self.on_wait: Callable[[], None] | None = None
        """Called ten times a second while the engine works."""
        self._refreshed_at = time.monotonic()
        self._checked_at: int | None = None
        """Where the change feed stood."""
        self._fresh: list[Event] = []
        self._parked: dict[EventId, int] = {}
        """With their sizes."""
        self._turned_away: set[EventId] = set()
        """For want of room, which releases will make."""
        self._outranked: defaultdict[Pubkey, list[Event]] = defaultdict(list)
        """By author, who may turn out to have deleted the newer version."""

    @property
    def left_out(self) -> Container[EventId]:
        return self._choice.left_out

    def mend(self) -> None:
        """Comes first: what is fetched on top of damage is refused, as if its source were bad."""
        self._call_off_unwanted_hunts()
        self._checked_at = self._last_change()
        self.inspection.look_at_all(trust_new_packs=False)
        damaged = {repo: one for repo, one in self.inspection.damaged.items() if one.may_realign}
        for repo, damage in damaged.items():
            self._repair(repo, damage)
        if damaged:
            self.borrow([(repo, damage.needs) for repo, damage in damaged.items()])
            self._come_to_rest()
        if repos := self.inspection.with_lost_states():
            with self._system.reading() as database:
                wants = [(repo, former_objects(database, repo)) for repo in repos]
            self.borrow(wants)

    def add(self, entries: Iterable[SourceItem]) -> None:
        entries = list(entries)
        with self._system.reading() as database:
            stored = _stored(database, [entry.event.id for entry in entries if entry.event])
        for entry in entries:
            event = entry.event
            if event and (first := self.entries.get(event.id)) and first.event == event:
                continue
            if event and stored.get(event.id) == event:
                # Its signature has been checked, and submitting it would change nothing.
                self.entries.setdefault(event.id, entry)
                self.receipts[event.id] = Receipt(event.id, Standing.SERVED)
                continue
            checked = entry.checked(self._system.policy)
            if checked.event is None:
                self.malformed.append(checked)
            elif checked.event.id not in self.entries:
                self.entries[checked.event.id] = entry
                self._fresh.append(checked.event)

    def submit(self) -> None:
        """Submit what was added since the last time. Raises `OutOfTime`, as all that waits does."""
        fresh, self._fresh = self._fresh, []
        for author in {event.pubkey for event in fresh if event.kind in kinds.ERASERS}:
            fresh += self._outranked.pop(author, ())
        if fresh:
            with self._system.reading() as database:
                fresh = self._choice.sift(database, fresh)
            self._submit(sorted(fresh, key=_order))

    def borrow(self, ahead: "Sequence[Want]" = ()) -> None:
        """Ask the lenders for what is held, and for what events will need `ahead` of them."""
        if self.supply:
            self._wait(self.supply.ask_later(ahead))

    def finish(self, input_is_whole: bool = True) -> None:
        """See the events through. If some may be missing, no repository passes for stateless."""
        self.submit()
        self.borrow()
        while True:
            self._come_to_rest()
            if input_is_whole and not self.stuck:
                self.serve_stateless()
                self._come_to_rest()
            if not self._submit_again():
                return

    def do_upkeep(self) -> None:
        """A directory that is never served gets no other. A new one needs no sweep for a day."""
        ledger, now = self.inspection.ledger, time.time()
        if self.inspection.damaged:
            self.check()
        elif self._last_change() != self._checked_at:
            with self._system.reading() as database:
                changes = ref_changes_after(database, self._checked_at or 0)
            moved = {change.repo.identifier for change in changes}
            self.inspection.look_at_all(trust_new_packs=True, moved=moved)
        is_due = ledger.swept_at is not None and abs(now - ledger.swept_at) >= _SWEEP_SECONDS
        if is_due:
            self.inspection.look_at_database()
        # Objects that only a damaged row names would be pruned.
        if self.inspection.in_database or self.stuck:
            return
        crowded = self.inspection.crowded(self._system.settings.max_packs)
        # A clock that has jumped ahead may be wrong, so it takes a second run to destroy anything.
        not_after = (ledger.swept_at or 0.0) + DAY
        self._wait(self._system.ask_later(RunUpkeep(tuple(crowded), is_due, not_after)))
        if is_due or ledger.swept_at is None:
            ledger.swept_at = now
        if is_due or crowded:
            self._come_to_rest()
            self.check()

    def problems(self) -> list[str]:
        """With the directory as a whole, or with writing to it."""
        found = [f"{identifier}: {cause}" for identifier, cause in sorted(self.stuck.items())]
        if self.inspection.in_database:
            found.append(self.inspection.in_database)
        return found

    def check(self) -> None:
        """Look at what the run has written, so that the next one need not."""
        self.inspection.look_at_all(trust_new_packs=True)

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
        if self.on_wait and now - self._refreshed_at >= _REFRESH_SECONDS:
            self._refreshed_at = now
            self.on_wait()
        return min(left, _REFRESH_SECONDS if self.on_wait else _SIGNAL_SECONDS)

    def _last_change(self) -> int:
        with self._system.reading() as database:
            return last_seq(database)

    def _call_off_unwanted_hunts(self) -> None:
        """An earlier run may have left events held that the lists now leave out."""
        if self._choice.takes_all:
            return
        with self._system.reading() as database:
            for entry in self._system.ask(GetQueue()):
                if not self._choice.wants_any(database, entry.identifier):
                    self._system.ask(RemoveFromQueue(entry.identifier))

    def _repair(self, repo: RepoAddress, damage: Damage) -> None:
        """If it fails, the repository is still damaged at the end, and is reported."""
        request = Realign(repo.identifier, (repo,) if damage.needs_salvage else ())
        try:
            self._wait(self._system.ask_later(request))
        except PurgatorioError as error:
            log.error("could not repair %s: %s", repo, cause_of(error))

    def _come_to_rest(self) -> None:
        self._system.tell(SkipDelays())
        self.stuck = self._wait(self._system.ask_later(AwaitIdleOrStuck()))

    def _submit_again(self) -> bool:
        """Purgatory and parking are bounded: retry what they dropped. Return if any got in."""
        with self._system.reading() as database:
            for event_id in served_among(database, self._parked):
                del self._parked[event_id]
        ids = (*self._parked, *self._turned_away)
        waiting = [event for id in ids if (event := self.entries[id].event)]
        self._submit(sorted(waiting, key=_order))
        return len(self._parked) + len(self._turned_away) < len(waiting)

    def _submit(self, events: list[Event]) -> None:
        for start in range(0, len(events), _IN_FLIGHT):
            batch = events[start : start + _IN_FLIGHT]
            answer = self._system.ask_later(SubmitEvents([self._request(one) for one in batch]))
            for event, receipt in zip(batch, self._wait(answer), strict=True):
                self.receipts[event.id] = receipt
                self._parked.pop(event.id, None)
                self._turned_away.discard(event.id)
                if receipt.standing is Standing.PARKED:
                    self._parked[event.id] = len(event.to_json())
                elif receipt.is_worth_repeating:
                    self._turned_away.add(event.id)
                elif receipt.standing is Standing.SUPERSEDED:
                    self._outranked[event.pubkey].append(event)
        if any(event.kind in kinds.GIT for event in events):
            self.borrow()

    def _request(self, event: Event) -> SubmitEvent:
        return SubmitEvent(event, Origin.FILE if event.kind in kinds.GIT else self._origin)

    def _wait(self, answer: "Future[R]") -> R:
        while not answer.done():
            futures.wait([answer], self.patience())
        return answer.result()


def _stored(database: sqlite3.Connection, ids: list[str]) -> dict[EventId, Event]:
    """An announcement that a server took for another reason has yet to become a mirrored one."""
    events = served_events(database, ids)
    mirrored = mirrored_among(database, {one.value("d") or "" for one in events})
    return {
        event.id: event
        for event in events
        if event.kind != kinds.ANNOUNCEMENT or (event.pubkey, event.value("d")) in mirrored
    }


def _order(event: Event) -> tuple[object, ...]:
    """One order for any input, so the result is the same.

    An identifier's announcements and states come together, since they can then share a round.
    """
    rank = newest_first(event) if event.coordinate else (event.created_at, event.id)
    stage = admission_stage(event)
    if event.kind in kinds.REPOSITORY:
        return ADMISSION_STAGES[kinds.ANNOUNCEMENT], event.value("d") or "", stage, rank
    return stage, "", stage, rank
