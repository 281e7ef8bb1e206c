"""Watches the fetches in flight, and gives up those that are silent, slow or in the way."""

import itertools
from collections.abc import Callable

from purgatorio.actors.clock import later
from purgatorio.actors.pool import strangers_share
from purgatorio.actors.purgatory.context import Context
from purgatorio.actors.purgatory.hunt import Flight, Hunt, Source
from purgatorio.cancel import Cancel
from purgatorio.fetch.contract import FetchOutcome, FetchRequest, FetchResult
from purgatorio.messages.job import FetchJob
from purgatorio.messages.notices import FetchBegan
from purgatorio.messages.purgatory import FetchProgressed

LONG_SECONDS = 60.0

_MADE_WAY = FetchOutcome(FetchResult.ANOTHER_TURN, "it was the slowest, and made way for others")


class Flights:
    def __init__(self, context: Context, went_silent: Callable[[Hunt], None]) -> None:
        self._context = context
        self._went_silent = went_silent
        self._all: dict[int, tuple[Hunt, Flight]] = {}
        self._started: dict[Flight, float] = {}
        self._job_ids = itertools.count()

    def __len__(self) -> int:
        return len(self._all)

    def take_off(self, hunt: Hunt, source: Source) -> FetchJob:
        lane = source.lane
        request = FetchRequest(str(source.location), lane.repo, lane.wants, source.memo)
        job_id = next(self._job_ids)
        job = FetchJob(job_id, source.domain, request, lane.haves, source.trusted, Cancel())
        source.tried, source.flight = True, Flight(job, source)
        hunt.add_flight(source.flight)
        self._all[job_id] = (hunt, source.flight)
        return job

    def land(self, job_id: int) -> tuple[Hunt, Flight]:
        hunt, flight = self._all.pop(job_id)
        hunt.remove_flight(flight)
        flight.source.flight = None
        self._started.pop(flight, None)
        self._context.cancel_alarm(self._review, job_id)
        return hunt, flight

    def progressed(self, progress: FetchProgressed) -> None:
        hunt, flight = self._all[progress.job_id]
        context, request = self._context, flight.job.request
        if flight not in self._started:
            self._started[flight] = context.now
            context.send(FetchBegan(hunt.identifier, request.url, len(request.wants)))
        flight.progressed(progress, context.now)
        self._review(progress.job_id)

    def _review(self, job_id: int) -> None:
        hunt, flight = self._all[job_id]
        settings, now = self._context.settings, self._context.now
        if not flight.given_up:
            if fault := flight.fault(settings, now):
                flight.given_up = FetchOutcome(FetchResult.TIMED_OUT, fault)
            elif self._is_in_the_way(flight):
                flight.given_up = _MADE_WAY
        if flight.given_up:
            flight.job.cancel.cancel()
        else:
            self._context.set_alarm(flight.next_review(settings, now), self._review, job_id)
        if flight.is_silent(now):
            self._went_silent(hunt)

    def _is_in_the_way(self, flight: Flight) -> bool:
        """While others wait for a worker, long fetches may keep three quarters of their share.

        Anyone can sign a state and have many host names, so no share by key or name would do.
        """
        now, workers = self._context.now, self._context.settings.fetch_workers
        if later(self._started[flight], LONG_SECONDS) > now:
            return False
        long = [
            one
            for one, since in self._started.items()
            if later(since, LONG_SECONDS) <= now and not one.given_up
        ]
        waiting = {one.job.trusted for _, one in self._all.values() if one not in self._started}
        strangers = [one for one in long if not one.job.trusted]
        crowds = (
            (long, workers, bool(waiting)),
            (strangers, strangers_share(workers), False in waiting),
        )
        return any(
            flight is min(crowd, key=lambda one: one.received / (now - self._started[one]))
            for crowd, share, is_wanted in crowds
            if is_wanted and len(crowd) > max(1, share * 3 // 4)
        )
