"""Watches the fetches in flight, and gives up those that are silent, slow or in the way."""

import itertools
from collections.abc import Callable

from purgatorio.actors.clock import later
from purgatorio.actors.fetching.hunt import HEDGE_SECONDS, RunningFetch, Source
from purgatorio.actors.flows import Flows
from purgatorio.actors.pool import strangers_share
from purgatorio.cancel import Cancel
from purgatorio.git.fetch.contract import FetchOutcome, FetchRequest, FetchResult
from purgatorio.messages.base import JobId
from purgatorio.messages.notices import FetchBegan
from purgatorio.messages.purgatory import FetchFinished, FetchProgressed, Throttled
from purgatorio.messages.throttle import Abandon, FetchJob
from purgatorio.settings import Settings
from purgatorio.text import size

LONG_SECONDS = 60.0
RATE_SECONDS = 120.0
CHECKING_SECONDS = 1800.0
CANCEL_SECONDS = 10.0
"""How long a fetch has to end in, once it is cancelled."""

_MADE_WAY = FetchOutcome(FetchResult.ANOTHER_TURN, "it was the slowest, and made way for others")


class Watchdog:
    def __init__(
        self, flows: Flows, settings: Settings, to_throttle: Callable[[Abandon], None]
    ) -> None:
        self.fetches: dict[JobId, RunningFetch] = {}
        self._to_throttle = to_throttle
        self._flows = flows
        self._settings = settings
        self._numbers = itertools.count()

    def watch(self, source: Source, wake_hunt: Callable[[], None]) -> RunningFetch:
        want = source.want
        job_id = JobId(next(self._numbers), want.repo.identifier, source.domain)
        request = FetchRequest(str(source.location), want.repo, want.oids, source.memo)
        job = FetchJob(job_id, request, want.haves, source.trusted, Cancel())
        self.fetches[job_id] = RunningFetch(job, source, wake_hunt)
        return self.fetches[job_id]

    def progressed(self, progress: FetchProgressed) -> None:
        fetch, now = self.fetches.get(progress.job_id), self._flows.now
        if fetch is None:  # It was abandoned, and has come back to life.
            return
        if fetch.started is None or fetch.checking:
            fetch.rate_mark = (now, progress.received)
        if fetch.started is None:
            fetch.started, request = now, fetch.job.request
            self._flows.send(FetchBegan(fetch.job.identifier, request.url, len(request.wants)))
        fetch.last_byte, fetch.received, fetch.checking = now, progress.received, progress.checking
        self._review(fetch)

    def ended(self, end: Throttled | FetchFinished) -> RunningFetch | None:
        """Return the fetch, unless it was abandoned before."""
        if fetch := self.fetches.pop(end.job_id, None):
            fetch.end = end
            self._flows.cancel_alarm(self._review, fetch)
            self._flows.cancel_alarm(self._abandon, fetch)
        return fetch

    def cancel(self, fetch: RunningFetch) -> None:
        if not (fetch.end or fetch.job.cancel.cancelled):
            fetch.job.cancel.cancelled = True
            self._flows.send(fetch.job.cancel)  # Its interrupts are called on another thread.
            self._flows.set_alarm(self._flows.after(CANCEL_SECONDS), self._abandon, fetch)

    def _abandon(self, fetch: RunningFetch) -> None:
        """A fetcher that ignores `cancel` would keep its slot and its worker for ever."""
        if fetch.started is not None:
            self._to_throttle(Abandon(fetch.job.domain, fetch.job.id))
        self._flows.set_alarm(self._flows.after(CANCEL_SECONDS), self._abandon, fetch)

    def _review(self, fetch: RunningFetch) -> None:
        patience = CHECKING_SECONDS if fetch.checking else self._settings.fetch_idle_seconds
        is_silent = fetch.is_silent(self._flows.now)
        fetch.given_up = fetch.given_up or self._verdict(fetch, patience)
        if fetch.given_up:
            self.cancel(fetch)
        else:
            wait = patience if fetch.checking or is_silent else min(patience, HEDGE_SECONDS)
            self._flows.set_alarm(later(fetch.last_byte, wait), self._review, fetch)
        if is_silent:
            fetch.wake_hunt()

    def _verdict(self, fetch: RunningFetch, patience: float) -> FetchOutcome | None:
        """Why a started fetch should be given up now, if it should."""
        now, rate = self._flows.now, self._settings.fetch_min_rate
        if later(fetch.last_byte, patience) <= now:
            if fetch.checking:
                return FetchOutcome(FetchResult.TIMED_OUT, "git took too long to check its pack")
            return FetchOutcome(FetchResult.TIMED_OUT, f"it sent nothing for {patience:g} s")
        since, received = fetch.rate_mark
        if not fetch.checking and later(since, RATE_SECONDS) <= now:
            if fetch.received - received < rate * (now - since):
                too_slow = f"it sent less than {size(rate)} a second"
                return FetchOutcome(FetchResult.TIMED_OUT, too_slow)
            fetch.rate_mark = (now, fetch.received)
        return _MADE_WAY if self._is_in_the_way(fetch) else None

    def _is_in_the_way(self, fetch: RunningFetch) -> bool:
        """While others wait for a worker, long fetches may keep three quarters of their share.

        An attacker can make any number of keys or hosts, so long fetches are limited overall.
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
