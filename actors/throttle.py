"""One domain's limits: slots, window, pause and round-robin queue."""

import itertools
from collections import OrderedDict
from typing import assert_never

from purgatorio.actors.actor import Actor, Wiring
from purgatorio.actors.clock import Deadlines, later
from purgatorio.messages import throttle as told
from purgatorio.messages.base import Done, JobId, Wake
from purgatorio.messages.gauges import DomainState
from purgatorio.messages.pool import Fetch, WorkerFreed
from purgatorio.messages.purgatory import Retired, Throttled, TurnOffered
from purgatorio.messages.throttle import FetchJob
from purgatorio.settings import Settings

LONGEST_PAUSE = 3600.0
WINDOW_SECONDS = 60.0

FromThrottle = FetchJob | WorkerFreed | told.Abandon | Throttled | TurnOffered | Done | Retired
"""A `FetchJob` has been granted its slot."""


class Throttle:
    """Handed a message and the time, returns what to send."""

    def __init__(self, domain: str, settings: Settings, memory: told.ThrottleMemory) -> None:
        self._domain = domain
        self._settings = settings
        self._max_concurrent, self._max_per_minute = settings.limits_for(domain)
        self._paused_until = memory.paused_until
        self._in_flight: set[JobId] = set()
        # A granted fetch counts against the window, but ages only once it has really started.
        self._unstarted: set[JobId] = set()
        self._starts = OrderedDict(zip(itertools.count(-1, -1), memory.starts, strict=False))
        self._places: dict[str, int] = {}
        self._ready: Deadlines[str] = Deadlines()
        self._offered: set[str] = set()
        self._next_place = itertools.count()
        for identifier in memory.queue:
            self._enqueue(identifier)

    def handle(self, message: told.ThrottleMessage, now: float) -> list[FromThrottle]:
        self._max_concurrent, self._max_per_minute = self._settings.limits_for(self._domain)
        self._slide(now)
        out: list[FromThrottle] = []
        match message:
            case told.HostContacted() | told.CapacityFreed() | told.Abandon() if (
                message.job_id not in self._in_flight
            ):
                pass  # Word of a fetch that has ended: its worker and the pool may both send some.
            case told.TryFetch(_, job):
                out += self._offer_turns(now)  # Those who waited go first.
                out.append(self._try(job, now))
            case told.Enqueue(_, identifier):
                self._enqueue(identifier)
            case told.TakeTurn(_, job):
                self._leave(job.identifier)
                out.append(self._try(job, now))
            case told.SkipTurn(_, identifier):
                self._offered.discard(identifier)
            case told.LeaveQueue(_, identifier):
                self._leave(identifier)
            case told.HostContacted(_, job_id):
                self._unstarted.discard(job_id)
                self._starts[job_id.number] = now
                self._starts.move_to_end(job_id.number)
            case told.CapacityFreed(_, job_id, pause):
                self._free(job_id)
                self._paused_until = max(self._paused_until, later(now, pause))
                out.append(WorkerFreed(self._domain, job_id, paused=pause > 0))
            case told.Recalled(_, job_id):
                self._free(job_id)
                out.append(Throttled(self._domain, job_id))
            case told.Abandon():
                out.append(message)
            case told.ReportDomain(_, token):
                out.append(Done(token, self.report(now)))
            case told.Retire():
                return [Retired(self._domain, self._memory(now))]
            case Wake():
                pass
            case _:
                assert_never(message)
        return out + self._offer_turns(now)

    def next_due(self, now: float) -> float | None:
        """When waiting work gains capacity by time alone."""
        self._slide(now)
        if self._ready.next() is None:
            return None
        if self._paused_until > now:
            return self._paused_until
        if self._window_used() >= self._max_per_minute and self._starts:
            return self._oldest_leaves_at()
        return None if self._is_full() else now

    def report(self, now: float) -> DomainState:
        self._slide(now)
        return DomainState(
            self._domain,
            len(self._in_flight),
            self._max_concurrent,
            len(self._starts) + len(self._unstarted),
            self._max_per_minute,
            queued=len(self._places),
            paused_for=max(0.0, later(self._paused_until, -now)),
        )

    def _try(self, job: FetchJob, now: float) -> FromThrottle:
        if not self._has_capacity(now):
            return Throttled(self._domain, job.id)
        self._in_flight.add(job.id)
        self._unstarted.add(job.id)
        return job

    def _offer_turns(self, now: float) -> list[FromThrottle]:
        offers: list[FromThrottle] = []
        while self._has_capacity(now) and (place := self._ready.next()) is not None:
            identifier = next(self._ready.take_due(place))
            self._offered.add(identifier)
            offers.append(TurnOffered(self._domain, identifier))
        return offers

    def _has_capacity(self, now: float) -> bool:
        return self._paused_until <= now and not self._is_full()

    def _is_full(self) -> bool:
        return (
            len(self._in_flight) + len(self._offered) >= self._max_concurrent
            or self._window_used() >= self._max_per_minute
        )

    def _window_used(self) -> int:
        return len(self._starts) + len(self._unstarted) + len(self._offered)

    def _slide(self, now: float) -> None:
        while self._starts and self._oldest_leaves_at() <= now:
            self._starts.popitem(last=False)

    def _oldest_leaves_at(self) -> float:
        return later(next(iter(self._starts.values())), WINDOW_SECONDS)

    def _enqueue(self, identifier: str) -> None:
        place = self._places.setdefault(identifier, next(self._next_place))
        if identifier not in self._offered:
            self._ready.set(identifier, place)

    def _leave(self, identifier: str) -> None:
        self._places.pop(identifier, None)
        self._ready.cancel(identifier)
        self._offered.discard(identifier)

    def _free(self, job_id: JobId) -> None:
        self._in_flight.discard(job_id)
        self._unstarted.discard(job_id)

    def _memory(self, now: float) -> told.ThrottleMemory:
        starts = (*self._starts.values(), *(now for _ in self._unstarted))
        # One that skipped its turn enqueues again when it can use one. Until then it would
        # wake this throttle for nothing, and keep a domain with work from getting an actor.
        queue = tuple(one for one in self._places if one in self._ready or one in self._offered)
        return told.ThrottleMemory(starts, self._paused_until, queue)


class ThrottleActor(Actor[told.ThrottleMessage]):
    """Owns one `Throttle`. Does no I/O and waits for nobody."""

    def __init__(self, wiring: Wiring, domain: str, memory: told.ThrottleMemory) -> None:
        super().__init__()
        self.name, self.wiring = f"ThrottleActor({domain})", wiring
        self._throttle = Throttle(domain, wiring.settings, memory)

    def handle(self, message: told.ThrottleMessage) -> None:
        now = self.wiring.clock.now()
        for outgoing in self._throttle.handle(message, now):
            if isinstance(outgoing, FetchJob):
                self.wiring.pool.tell(Fetch(outgoing, self.ref))
            elif isinstance(outgoing, WorkerFreed | told.Abandon):
                self.wiring.pool.tell(outgoing)
            else:
                self.wiring.purgatory.tell(outgoing)
        if isinstance(message, told.Retire):
            self.retire()
        else:
            self.alarm = self._throttle.next_due(now)
