"""Watches the fetches in flight, and gives up those that are silent, slow or in the way."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

from purgatorio.actors.clock import later
from purgatorio.actors.fetching.source import Source
from purgatorio.actors.flows import Flows, Promise
from purgatorio.actors.pool import strangers_share
from purgatorio.cancel import Cancel
from purgatorio.fetch.contract import FetchOutcome, FetchRequest, FetchResult
from purgatorio.messages.job import FetchJob
from purgatorio.messages.notices import FetchBegan
from purgatorio.messages.purgatory import FetchFinished, FetchProgressed, Throttled
from purgatorio.settings import Settings
from purgatorio.text import size

HEDGE_SECONDS = 5.0
LONG_SECONDS = 60.0
RATE_SECONDS = 120.0
CHECKING_SECONDS = 1800.0

_MADE_WAY = FetchOutcome(FetchResult.ANOTHER_TURN, "it was the slowest, and made way for others")


@dataclass(slots=True, eq=False)
class RunningFetch:
    """From its request to the throttle until its result."""

    job: FetchJob
    source: Source
    end: Promise[Throttled | FetchFinished]
    hedge: Callable[[], None]
    started: float | None = None
    """None until a worker has it."""
    last_byte: float = 0.0
    received: int = 0
    checking: bool = False
    rate_mark: tuple[float, int] = (0.0, 0)
    given_up: FetchOutcome | None = None

    def progressed(self, progress: FetchProgressed, now: float) -> None:
        if self.started is None or self.checking:
            self.rate_mark = (now, progress.received)
        self.started = now if self.started is None else self.started
        self.last_byte, self.received, self.checking = now, progress.received, progress.checking

    def is_silent(self, now: float) -> bool:
        if self.started is None or self.checking:
            return False
        return later(self.last_byte, HEDGE_SECONDS) <= now

    def is_progressing(self) -> bool:
        return (self.received > 0 or self.checking) and not self.job.cancel.cancelled

    def fault(self, settings: Settings, now: float) -> str | None:
        """Why a started fetch should be given up now, if it should."""
        if self._gives_up_at(settings) <= now:
            if self.checking:
                return "git took too long to check its pack"
            return f"it sent nothing for {settings.fetch_idle_seconds:g} s"
        since, received = self.rate_mark
        if not self.checking and later(since, RATE_SECONDS) <= now:
            if self.received - received < settings.fetch_min_rate * (now - since):
                return f"it sent less than {size(settings.fetch_min_rate)} a second"
            self.rate_mark = (now, self.received)
        return None

    def next_review(self, settings: Settings, now: float) -> float:
        if self.checking or self.is_silent(now):
            return self._gives_up_at(settings)
        return min(self._gives_up_at(settings), later(self.last_byte, HEDGE_SECONDS))

    def _gives_up_at(self, settings: Settings) -> float:
        patience = CHECKING_SECONDS if self.checking else settings.fetch_idle_seconds
        return later(self.last_byte, patience)


class Watchdog:
    def __init__(self, flows: Flows, settings: Settings) -> None:
        self.fetches: dict[int, RunningFetch] = {}
        self._flows = flows
        self._settings = settings
        self._job_ids = itertools.count()

    def watch(self, source: Source, hedge: Callable[[], None]) -> RunningFetch:
        """`hedge` is called when it falls silent."""
        want, job_id = source.want, next(self._job_ids)
        request = FetchRequest(str(source.location), want.repo, want.oids, source.memo)
        job = FetchJob(job_id, source.domain, request, want.haves, source.trusted, Cancel())
        self.fetches[job_id] = RunningFetch(job, source, self._flows.promise(), hedge)
        return self.fetches[job_id]

    def progressed(self, progress: FetchProgressed) -> None:
        fetch = self.fetches[progress.job_id]
        if fetch.started is None:
            request = fetch.job.request
            self._flows.send(FetchBegan(fetch.job.identifier, request.url, len(request.wants)))
        fetch.progressed(progress, self._flows.now)
        self._review(fetch)

    def ended(self, end: Throttled | FetchFinished) -> None:
        fetch = self.fetches.pop(end.job_id)
        self._flows.cancel_alarm(self._review, fetch)
        fetch.end.keep(end)

    def cancel(self, fetch: RunningFetch) -> None:
        if not fetch.job.cancel.cancelled:
            fetch.job.cancel.cancelled = True
            self._flows.send(fetch.job.cancel)  # Its interrupts are called on another thread.

    def _review(self, fetch: RunningFetch) -> None:
        now = self._flows.now
        if not fetch.given_up:
            if fault := fetch.fault(self._settings, now):
                fetch.given_up = FetchOutcome(FetchResult.TIMED_OUT, fault)
            elif self._is_in_the_way(fetch):
                fetch.given_up = _MADE_WAY
        if fetch.given_up:
            self.cancel(fetch)
        else:
            self._flows.set_alarm(fetch.next_review(self._settings, now), self._review, fetch)
        if fetch.is_silent(now):
            fetch.hedge()

    def _is_in_the_way(self, fetch: RunningFetch) -> bool:
        """While others wait for a worker, long fetches may keep three quarters of their share.

        Keys and host names are free, so no share by either would do.
        """
        now, workers = self._flows.now, self._settings.fetch_workers
        if fetch.started is None or later(fetch.started, LONG_SECONDS) > now:
            return False
        rates = {
            one: one.received / (now - one.started)
            for one in self.fetches.values()
            if one.started is not None and later(one.started, LONG_SECONDS) <= now
            if not one.given_up
        }
        waiting = {one.job.trusted for one in self.fetches.values() if one.started is None}
        untrusted = [one for one in rates if not one.job.trusted]
        crowds = (
            (list(rates), workers, bool(waiting)),
            (untrusted, strangers_share(workers), False in waiting),
        )
        return any(
            fetch is min(crowd, key=rates.__getitem__)
            for crowd, share, is_wanted in crowds
            if is_wanted and len(crowd) > max(1, share * 3 // 4)
        )
