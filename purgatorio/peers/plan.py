"""What to ask one relay next. It is handed the time, and does no I/O."""

import math
import random
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import islice

import msgspec

from purgatorio.nostr.event import EventId
from purgatorio.peers.backoff import USUAL_WAITS, Waits, doubled
from purgatorio.peers.limits import Complaint, Declined, Limits, Pace
from purgatorio.peers.topics import Layer, Topic, filters_per_value

WINDOW_SECONDS = 0.5
OVERLAP_SECONDS = 900.0
PARKED_SECONDS = 86400.0
MAX_LOOSE_FILTERS = 70

_BRIEF_WINDOW_SECONDS = 0.05
_RETRY_SECONDS = 60.0
_PROFILE_RETRY_SECONDS = 300.0
_HOUR = 3600.0
_MENDED_BY_LIMITS = (Complaint.TOO_LARGE, Complaint.TOO_MANY_OPEN)

MAX_IDS = 20_000
MAX_ROUNDS = 12


@dataclass(frozen=True, slots=True)
class Refetch:
    ids: tuple[EventId, ...]
    rounds: int
    """Requests in a row that brought none of them."""


class Missing:
    """Events that a relay has listed, and that we still have to get from it by id."""

    def __init__(self) -> None:
        self.abandoned = 0
        self._ids: set[EventId] = set()
        self._taken: set[EventId] = set()
        self._deferred: set[EventId] = set()
        """Delivered while they were being asked for, but the engine had no room yet."""
        self._waiting: dict[int, tuple[float, list[EventId]]] = {}
        """By rounds: a newcomer shares the turn of those that have failed as often."""

    def __len__(self) -> int:
        return len(self._ids)

    def add(self, ids: Collection[EventId], now: float, rounds: int) -> None:
        """With no failed round behind them, they are due at once."""
        self._deferred |= self._taken.intersection(ids)
        fresh = [event_id for event_id in set(ids) if event_id not in self._ids]
        kept = fresh[: MAX_IDS - len(self._ids)] if rounds <= MAX_ROUNDS else []
        self.abandoned += len(fresh) - len(kept)
        if kept:
            due = now + doubled(30.0, rounds - 1, 900.0) if rounds else now
            self._waiting.setdefault(rounds, (due, []))[1].extend(kept)
            self._ids.update(kept)

    def deadlines(self) -> list[float]:
        return [due for due, _ in self._waiting.values()]

    def take(self, now: float) -> Refetch | None:
        for rounds, (due, ids) in self._waiting.items():
            if due <= now:
                del self._waiting[rounds]
                self._taken.update(ids)
                return Refetch(tuple(ids), rounds)
        return None

    def settle(self, job: Refetch, undelivered: Collection[EventId], now: float) -> None:
        undelivered = self._deferred.intersection(job.ids).union(undelivered)
        for ids in (self._ids, self._taken, self._deferred):
            ids.difference_update(job.ids)
        self.add(undelivered, now, job.rounds + 1 if len(undelivered) == len(job.ids) else 1)


@dataclass(eq=False, slots=True)
class Batch:
    """Topics of one layer that are asked for together: first live, then their history."""

    layer: Layer
    values: tuple[str, ...]
    is_full: bool = False
    slots: int = 0
    """The live subscriptions that it takes. With none, its history is asked for now and then."""
    backfill_at: float = math.inf
    renew_at: float = math.inf
    complete_until: float | None = None
    failures: int = 0
    problem: str = ""


@dataclass(frozen=True, slots=True)
class Watch:
    batch: Batch


@dataclass(frozen=True, slots=True)
class Unwatch:
    batch: Batch


@dataclass(frozen=True, slots=True)
class Backfill:
    batch: Batch
    began: float
    whole: tuple[str, ...]
    recent: tuple[str, ...]
    """Values whose history we have up to `since`."""
    since: float


Job = Watch | Unwatch | Backfill | Refetch


class Plan:
    """Without `watching`, nothing is opened live and history is fetched once."""

    def __init__(self, now: float, waits: Waits = USUAL_WAITS, watching: bool = True) -> None:
        self.limits = Limits()
        self.pace = Pace(waits)
        self.missing = Missing()
        self.gaps: dict[str, None] = {}
        self._window = WINDOW_SECONDS if watching else _BRIEF_WINDOW_SECONDS
        self._watching = watching
        self._unasked: dict[Layer, dict[str, None]] = {layer: {} for layer in Layer}
        self._due = dict.fromkeys(Layer, now)
        self._batches: dict[Batch, None] = {}
        self._batch_of: dict[Topic, Batch] = {}
        self._complete_until: dict[Topic, float] = {}
        """For topics that were confirmed and have lost their batch since."""
        self._retired: list[Batch] = []
        self._opening = False
        self._backfilling: set[Batch] = set()
        self._refetching: Refetch | None = None
        self._states_asked_at = self._dropped_at = -math.inf
        self._reconcile_at = _next_day(now)

    def want(self, topics: Iterable[Topic], now: float) -> None:
        for layer, value in topics:
            if (layer, value) not in self._batch_of:
                if not self._unasked[layer]:
                    # A push waits on its state, so that window runs from the request before.
                    start = self._states_asked_at if layer is Layer.STATES else now
                    self._due[layer] = start + self._window
                self._unasked[layer][value] = None

    def unwant(self, topics: Iterable[Topic], now: float) -> None:
        for topic in topics:
            batch = self._batch_of.get(topic)
            if batch and batch.layer is Layer.REPLIES and len(batch.values) > 1:
                # Each push retires a state's id. That can wait until the batch is repacked.
                batch.values = tuple(value for value in batch.values if value != topic[1])
                batch.is_full = False
                del self._batch_of[topic]
            elif batch:
                self._dissolve(batch, now)
            self._unasked[topic[0]].pop(topic[1], None)
            self._complete_until.pop(topic, None)

    def connected(self, limits: Limits, now: float) -> None:
        self.limits = limits
        self._due = dict.fromkeys(Layer, now)
        if now >= self.pace.paused_until:
            self.pace = Pace(self.pace.waits)
        if now - self._dropped_at > OVERLAP_SECONDS:
            self._complete_until.clear()

    def dropped(self, now: float, keep_parked: bool = True) -> None:
        for batch in list(self._batches):
            is_parked = batch.problem and batch.renew_at < math.inf
            if not (is_parked and keep_parked):
                self._dissolve(batch, now)
        if self._refetching:
            self.refetched(self._refetching, self._refetching.ids, now)
        self._retired.clear()
        self._backfilling.clear()
        self._opening, self._dropped_at = False, now

    def take(self, now: float) -> list[Job]:
        """What to start now, in this order. Report the end of each job but `Unwatch`."""
        if now < self.pace.paused_until:
            return []
        jobs: list[Job] = []
        if now >= self._reconcile_at:
            self._forget_history(now)
        if not self._opening:
            watch = self._next_watch(now)
            jobs += map(Unwatch, self._retired)
            jobs += [watch] if watch else []
            self._retired, self._opening = [], watch is not None
        owed = (b for b in self._batches if b.backfill_at <= now and b not in self._backfilling)
        if self._has_room() and not self._refetching and (refetch := self.missing.take(now)):
            self._refetching = refetch
            jobs.append(refetch)
        for batch in sorted(owed, key=lambda batch: batch.layer):
            if self._has_room():
                jobs.append(self._backfill(batch, now))
        return jobs

    def next_due(self, now: float) -> float:
        """Work that is due already waits for a job to end, not for the time."""
        times = [self._reconcile_at, self.pace.paused_until, *self.missing.deadlines()]
        times += (self._due[layer] for layer in Layer if self._unasked[layer])
        times += (at for batch in self._batches for at in (batch.backfill_at, batch.renew_at))
        return min((at for at in times if at > now), default=math.inf)

    def watched(self, batch: Batch, now: float, declined: Declined | None = None) -> None:
        self._opening = False
        if declined:
            self.closed(batch, declined, now)
        elif batch.slots:
            batch.backfill_at = now

    def closed(self, batch: Batch, declined: Declined, now: float) -> None:
        """The relay has refused or ended a live subscription."""
        if batch not in self._batches:
            return
        if declined.complaint in (*_MENDED_BY_LIMITS, Complaint.TOO_FAST):
            self._dissolve(batch, now)
            return
        self._stop_watching(batch, now)
        batch.problem = str(declined)
        if declined.complaint is Complaint.FORBIDDEN:
            batch.backfill_at, batch.renew_at = math.inf, now + PARKED_SECONDS
        else:
            batch.backfill_at, batch.renew_at = now, now + _RETRY_SECONDS

    def backfilled(self, job: Backfill, now: float, declined: Declined | None = None) -> None:
        batch = job.batch
        self._backfilling.discard(batch)
        if batch not in self._batches:
            return
        if declined is None:
            batch.complete_until = math.inf if batch.slots else job.began
            batch.backfill_at, batch.failures = math.inf, 0
            for value in batch.values:
                self._complete_until.pop((batch.layer, value), None)
            if batch.renew_at == math.inf:
                batch.problem = ""
                if self._is_watched(batch.layer) and not batch.slots:
                    batch.renew_at = now + OVERLAP_SECONDS
        elif declined.complaint not in _MENDED_BY_LIMITS:
            wait = doubled(_RETRY_SECONDS, batch.failures, _HOUR)
            if declined.complaint is Complaint.FORBIDDEN:
                wait = PARKED_SECONDS
            elif batch.layer is Layer.PROFILES:
                wait = _PROFILE_RETRY_SECONDS
            batch.backfill_at, batch.problem = now + wait, str(declined)
            batch.failures += 1

    def refetched(self, job: Refetch, undelivered: Iterable[str], now: float) -> None:
        self._refetching = None
        self.missing.settle(job, list(undelivered), now)

    def is_settled(self, now: float) -> bool:
        """Whether everything has been asked for, and only retries remain."""
        if self._opening or self._backfilling or self._refetching or any(self._unasked.values()):
            return False
        times = [*self.missing.deadlines(), *(batch.backfill_at for batch in self._batches)]
        return all(at > now for at in times)

    def problem(self) -> str:
        """A relay that will not give profiles is at fault only if it is asked for nothing else."""
        usual = [batch for batch in self._batches if batch.layer < Layer.LONG_ADDRESSES]
        return next((batch.problem for batch in usual or self._batches if batch.problem), "")

    def refuses_long_addresses(self) -> bool:
        return any(b.problem for b in self._batches if b.layer is Layer.LONG_ADDRESSES)

    def _is_watched(self, layer: Layer) -> bool:
        return self._watching and layer is not Layer.PROFILES

    def _has_room(self) -> bool:
        return len(self._backfilling) + bool(self._refetching) < self.limits.history_slots

    def _next_watch(self, now: float) -> Watch | None:
        for batch in list(self._batches):
            if batch.renew_at <= now and batch not in self._backfilling:
                self._dissolve(batch, now)
        while self._free_slots() < 0:
            self._dissolve(max(self._live(), key=lambda batch: batch.layer), now)
        for layer, unasked in self._unasked.items():
            while unasked and self._due[layer] <= now:
                slots = math.ceil(filters_per_value(layer) / self.limits.filters)
                fits = self._is_watched(layer) and self._make_room(layer, slots, now)
                batch = self._next_batch(layer)
                self._batches[batch] = None
                for value in batch.values:
                    del unasked[value]
                    self._batch_of[layer, value] = batch
                if layer is Layer.STATES:
                    self._states_asked_at = now
                if fits:
                    batch.slots = slots
                    return Watch(batch)
                batch.backfill_at = now
        return None

    def _make_room(self, layer: Layer, slots: int, now: float) -> bool:
        loose = [batch for batch in self._live() if not batch.is_full]
        filters = sum(
            filters_per_value(batch.layer) * math.ceil(len(batch.values) / self.limits.values)
            for batch in loose
        )
        if filters > MAX_LOOSE_FILTERS or self._free_slots() < slots:
            layers = [batch.layer for batch in loose]
            for batch in loose:
                if batch.layer is layer or layers.count(batch.layer) > 1:
                    self._dissolve(batch, now)
        while self._free_slots() < slots and (
            lesser := [b for b in self._live() if b.layer > layer]
        ):
            self._dissolve(max(lesser, key=lambda batch: batch.layer), now)
        return self._free_slots() >= slots

    def _next_batch(self, layer: Layer) -> Batch:
        """As many of the waiting values as one request takes."""
        limits, copies = self.limits, filters_per_value(layer)
        most = limits.values * max(1, limits.filters // copies)
        room = limits.value_bytes
        values: list[str] = []
        for value in islice(self._unasked[layer], most):
            room -= copies * (len(msgspec.json.encode(value)) + 1)
            if room < 0 and values:
                break
            values.append(value)
        return Batch(layer, tuple(values), is_full=len(values) == most or room < 0)

    def _live(self) -> list[Batch]:
        return [batch for batch in self._batches if batch.slots]

    def _free_slots(self) -> int:
        return self.limits.live_slots - sum(batch.slots for batch in self._batches)

    def _backfill(self, batch: Batch, now: float) -> Backfill:
        self._backfilling.add(batch)
        known = {value: self._complete_until.get((batch.layer, value)) for value in batch.values}
        recent = {value: until for value, until in known.items() if until is not None}
        whole = tuple(value for value in known if value not in recent)
        since = min(recent.values(), default=now) - OVERLAP_SECONDS
        return Backfill(batch, now, whole, tuple(recent), since)

    def _stop_watching(self, batch: Batch, now: float) -> None:
        if batch.slots:
            self._retired.append(batch)
            batch.slots = 0
        if batch.complete_until is not None:
            topics = ((batch.layer, value) for value in batch.values)
            self._complete_until.update(dict.fromkeys(topics, min(now, batch.complete_until)))
            batch.complete_until = None

    def _dissolve(self, batch: Batch, now: float) -> None:
        """Its topics are asked for again at once, with whatever else waits."""
        self._stop_watching(batch, now)
        del self._batches[batch]
        for value in batch.values:
            del self._batch_of[batch.layer, value]
            self._unasked[batch.layer][value] = None
        self._due[batch.layer] = now

    def _forget_history(self, now: float) -> None:
        self._reconcile_at = _next_day(now)
        for batch in list(self._batches):
            if batch.layer is Layer.PROFILES and batch not in self._backfilling:
                self._dissolve(batch, now)  # Keys that came one by one share requests from now on.
        self._complete_until.clear()
        self.gaps.clear()
        self.missing.abandoned = 0
        for batch in self._batches:
            if batch.complete_until is not None:
                batch.complete_until, batch.backfill_at = None, now


def _next_day(now: float) -> float:
    return now + random.uniform(23, 25) * _HOUR
