"""The course of a hunt: look, ask the throttle, fetch, and look again. Start at `Hunts._hunt`."""

from collections.abc import Callable, Set
from dataclasses import replace
from functools import partial
from typing import assert_never

from purgatorio.actors.between import Look, Want
from purgatorio.actors.fetching.health import Health
from purgatorio.actors.fetching.hunt import Cause, Hunt, Life, Phase, RunningFetch, Source, Step
from purgatorio.actors.fetching.queue import SyncQueue
from purgatorio.actors.fetching.throttles import Throttles
from purgatorio.actors.fetching.watchdog import Watchdog
from purgatorio.actors.flows import Flows, log_failure
from purgatorio.git.fetch.contract import FetchOutcome, FetchResult
from purgatorio.messages import purgatory as told
from purgatorio.messages import requests as asked
from purgatorio.messages.gauges import DomainState, QueueEntry
from purgatorio.messages.notices import FetchEnded, FetchQueued, HuntEnded
from purgatorio.messages.reports import Activity
from purgatorio.messages.requests import SOON
from purgatorio.messages.throttle import Enqueue, FetchJob, LeaveQueue, SkipTurn, TakeTurn, TryFetch
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.settings import Settings
from purgatorio.store.changes import Attempt, ForgetThrottles, SavedThrottle, Untried
from purgatorio.urls import Url, parse_url

EXTRA_TURNS = {FetchResult.ANOTHER_TURN: 8, FetchResult.RATE_LIMITED: 3}
TRUSTED_SECONDS = 60.0


class Hunts:
    """The fetching half, as the rest of the `PurgatoryActor` sees it."""

    def __init__(self, flows: Flows, settings: Settings, look: Look) -> None:
        self._flows = flows
        self._settings = settings
        self._holding_look = look
        self._health = Health(flows)
        self._throttles = Throttles(flows, settings)
        self._watchdog = Watchdog(flows, settings, self._throttles.send)
        self.queue = SyncQueue(flows, self._wake, self._health.stalled)
        self._is_open = True

    async def _hunt(self, hunt: Hunt) -> None:
        """Runs from the moment a hunt is woken until it has no fetch left in flight."""
        was_due = False
        while True:
            hunt.news = self._flows.promise()
            appointment = hunt.take_appointment()
            cause = appointment.cause if appointment else None
            was_due = was_due or appointment is not None
            try:
                # 1. Note how the fetches have gone that have ended since the last time round.
                ended = hunt.take_ended_fetches()
                attempts = [self._conclude(hunt, fetch) for fetch in ended]

                # 2. Have holding see what is here by now. It releases what has become complete,
                # and calls `want` with the rest. If there is none, the hunt leaves the queue.
                wants, hunt.recent_wants = hunt.recent_wants, None
                if wants and cause is Cause.ENQUEUED:
                    hunt.want(wants())
                elif any(fetch.has_delivered() for fetch in ended) or self._is_stale(hunt, cause):
                    hunt.phase = Phase.LOOKING
                    await self._holding_look(hunt.identifier)
                    hunt.phase = Phase.FETCHING

                # 3. Ask the throttle of the best source for a slot. It has a worker fetch, or
                # answers `Throttled`; then the hunt queues there, and goes on in `_take_turn`.
                if self.queue.has(hunt):
                    for attempt in filter(None, attempts):
                        self._flows.record(attempt)
                    if cause:
                        self._begin(hunt, cause)
                    self._ask_sources(hunt)
            except Exception as error:
                log_failure(error)
                hunt.phase, was_due = Phase.FETCHING, True  # So that it is retried.
            if appointment and appointment.begun:
                appointment.begun.keep(None)

            # 4. Wait until a fetch ends or falls silent, or more is wanted.
            if not (hunt.fetches or hunt.is_due):
                break
            await hunt.news

        hunt.phase, hunt.news = Phase.RESTING, None
        if was_due and self.queue.has(hunt):
            self._flows.cancel_alarm(self._ask_trusted_again, hunt)
            self._flows.send(HuntEnded(hunt.identifier, complete=False))
            self.queue.retry(hunt)

    def _wake(self, hunt: Hunt) -> None:
        """Have the hunt go round once more."""
        if hunt.news:
            hunt.news.keep(None)
        else:
            hunt.phase = Phase.FETCHING
            self._flows.start(self._hunt(hunt))

    def _is_stale(self, hunt: Hunt, cause: Cause | None) -> bool:
        """Whether a hunt that begins must look first. One that waits for a turn is kept current."""
        if cause is None or not self.queue.has(hunt):
            return False
        return cause is not Cause.RETRY or not hunt.queued_at

    def _begin(self, hunt: Hunt, cause: Cause) -> None:
        if cause is Cause.URGENT:
            for source in hunt.sources:
                self._health.pardon(source.url, source.location)
                source.memo = None
        hunt.begin(cause)
        self._flows.set_alarm(self._flows.after(TRUSTED_SECONDS), self._ask_trusted_again, hunt)

    def _ask_sources(self, hunt: Hunt) -> None:
        sources = self._in_order(hunt)
        self._drop_the_pointless(hunt)
        for source in sources:
            if source.life is Life.QUEUED or not hunt.may_start(source, self._flows.now):
                continue
            if source.domain in hunt.queued_at:
                self._join_queue(hunt, source.domain)
            else:
                self._throttles.send(TryFetch(source.domain, self._new_job(hunt, source)))

    def _new_job(self, hunt: Hunt, source: Source) -> FetchJob:
        fetch = self._watchdog.watch(source, partial(self._wake, hunt))
        source.take(Step.SEND)
        hunt.fetches += (fetch,)
        return fetch.job

    def _join_queue(self, hunt: Hunt, domain: str) -> None:
        hunt.take_at(domain, Step.JOIN_QUEUE)
        if domain not in hunt.queued_at:
            hunt.queued_at += (domain,)
        self._throttles.send(Enqueue(domain, hunt.identifier))

    def _take_turn(self, domain: str, identifier: str) -> None:
        """The domain has capacity again, and keeps a slot for this identifier until we answer."""
        if not self._throttles.is_live(domain):
            return  # It is retiring, and keeps the place in its memory.
        hunt = self.queue.hunts.get(identifier) or Hunt(identifier)
        sources = self._in_order(hunt) if domain in hunt.queued_at else ()
        waiting = [source for source in sources if source.domain == domain]
        ready = next((one for one in waiting if hunt.may_start(one, self._flows.now)), None)
        if waiting and not ready:
            hunt.take_at(domain, Step.SKIP_TURN)
            self._throttles.send(SkipTurn(domain, identifier))
            return
        hunt.queued_at = tuple(other for other in hunt.queued_at if other != domain)
        if ready is None:
            self._throttles.send(LeaveQueue(domain, identifier))
            return
        self._throttles.send(TakeTurn(domain, self._new_job(hunt, ready)))
        if len(waiting) > 1:
            self._join_queue(hunt, domain)
        self._wake(hunt)

    def _conclude(self, hunt: Hunt, fetch: RunningFetch) -> Attempt | None:
        """Return what is to be recorded of it."""
        source, end = fetch.source, fetch.end
        if not isinstance(end, told.FetchFinished):
            if self.queue.has(hunt):
                source.take(Step.THROTTLED)
                self._join_queue(hunt, fetch.job.domain)
                self._flows.send(FetchQueued(hunt.identifier, fetch.job.domain))
            return None
        outcome = end.outcome
        if fetch.given_up and outcome.result is FetchResult.CANCELLED:
            outcome = fetch.given_up
        if fetch.started is not None:
            url = fetch.job.request.url
            self._flows.send(FetchEnded(hunt.identifier, url, outcome, end.received))
        self._health.note(source.location, outcome)
        source.memo = outcome.memo or source.memo
        moved = parse_url(outcome.moved_to) if outcome.moved_to else None
        if moved and not moved.is_at(*self._settings.domains):
            source.location = moved
        if source.extra_turns < EXTRA_TURNS.get(outcome.result, 0):
            source.extra_turns += 1
            source.take(Step.ASK_AGAIN)
        elif outcome.result is FetchResult.ANOTHER_TURN:
            outcome = replace(outcome, result=FetchResult.FAILED, detail="it takes too many turns")
        source.take(Step.END)
        if outcome.result is FetchResult.CANCELLED:
            return None
        return self._attempt(hunt, source, outcome)

    def _attempt(self, hunt: Hunt, source: Source, outcome: FetchOutcome) -> Attempt:
        url = str(source.url)
        return Attempt(hunt.identifier, url, outcome.result, outcome.detail, self._flows.wall)

    def _in_order(self, hunt: Hunt) -> list[Source]:
        """The waiting sources, the most promising first. A backed-off host loses its turn."""
        for source in hunt.waiting():
            if self._health.is_backed_off(source.location):
                source.take(Step.HOST_DOWN)
                excuse = self._health.excuse(source.location)
                self._flows.record(Untried(self._attempt(hunt, source, excuse)))
        failed = self._health.failed_lately
        return sorted(hunt.waiting(), key=lambda one: (not one.trusted, failed(one.location)))

    def _drop_the_pointless(self, hunt: Hunt) -> None:
        for fetch in hunt.pointless_fetches():
            self._watchdog.cancel(fetch)
        useful = {source.domain for source in hunt.waiting()}
        for domain in hunt.queued_at:
            if domain not in useful:
                self._throttles.send(LeaveQueue(domain, hunt.identifier))
        hunt.queued_at = tuple(domain for domain in hunt.queued_at if domain in useful)

    def _ask_trusted_again(self, hunt: Hunt) -> None:
        """Slow URLs from strangers can draw a hunt out, but not keep the trusted ones waiting."""
        trusted = [source for source in hunt.sources if source.trusted]
        busy = {source.want.repo for source in trusted if source.life is not Life.TRIED}
        for source in trusted:
            if source.want.repo not in busy:
                source.take(Step.ASK_AGAIN)
        self._flows.set_alarm(self._flows.after(TRUSTED_SECONDS), self._ask_trusted_again, hunt)
        self._wake(hunt)

    # What the rest of the `PurgatoryActor` tells and asks.

    async def answer(self, request: asked.ForFetching) -> object:
        match request:
            case asked.EnqueueSync(identifier, delay):
                self.enqueue(identifier, self._settings.sync_delay if delay is None else delay)
            case asked.HuntNow(identifier):
                self.queue.enqueue(identifier, 0.0, Cause.URGENT)
            case asked.SkipDelays():
                self.queue.skip_delays()
            case asked.RemoveFromQueue(identifier):
                return self.remove(identifier)
            case asked.GetQueueSize():
                return len(self.queue.hunts)
            case asked.GetQueue(limit):
                return self.queue.entries(limit)
            case asked.ListDomains():
                down = (url.host for url in self._health.down())
                return tuple(sorted(self._throttles.names().union(down)))
            case asked.GetDomain(domain):
                return await self._domain_state(domain.lower())
            case _:
                assert_never(request)
        return None

    def hear(self, news: told.FetchNews) -> None:
        match news:
            case told.TurnOffered(domain, identifier):
                self._take_turn(domain, identifier)
            case told.FetchProgressed():
                self._watchdog.progressed(news)
            case told.Throttled() | told.FetchFinished():
                if fetch := self._watchdog.ended(news):
                    self._throttles.fetch_over(fetch.job.domain)
                    fetch.wake_hunt()
            case told.Retired(domain, memory):
                self._throttles.retired(domain, memory)

    def enqueue(self, identifier: str, delay: float) -> None:
        if self._is_open:
            self.queue.enqueue(identifier, delay)

    def want(
        self, identifier: str, wants: Callable[[], list[Want]] | None, is_surveyed: bool = False
    ) -> None:
        hunt = self.queue.hunts.get(identifier)
        if hunt is None:
            return
        if wants is None:
            if hunt.running:
                self._flows.send(HuntEnded(identifier, complete=True))
            self.remove(identifier)
        elif hunt.running or hunt.queued_at:
            hunt.want(wants())
            self._drop_the_pointless(hunt)
            if hunt.phase is not Phase.LOOKING:
                self._wake(hunt)
        elif is_surveyed and hunt.next and hunt.next.at <= self._flows.after(SOON):
            hunt.recent_wants = wants

    def remove(self, identifier: str) -> bool:
        if hunt := self.queue.hunts.get(identifier):
            self.queue.remove(hunt)
            self._flows.cancel_alarm(self._ask_trusted_again, hunt)
            hunt.want([])
            hunt.recent_wants = None
            self._drop_the_pointless(hunt)
        return hunt is not None

    def clear(self) -> None:
        for identifier in list(self.queue.hunts):
            self.remove(identifier)

    def awaited(self, identifier: str) -> Set[RepoAddress]:
        hunt = self.queue.hunts.get(identifier)
        return hunt.awaited() if hunt else set()

    def entry(self, identifier: str) -> QueueEntry | None:
        hunt = self.queue.hunts.get(identifier)
        return self.queue.entry(hunt) if hunt else None

    def activity(self, identifier: str, url: Url) -> Activity:
        hunt = self.queue.hunts.get(identifier)
        if hunt and any(fetch.source.url == url for fetch in hunt.fetches):
            return Activity.FETCHING
        if hunt and url.host in hunt.queued_at:
            return Activity.QUEUED
        return Activity.BACKED_OFF if self._health.is_backed_off(url) else Activity.IDLE

    async def _domain_state(self, domain: str) -> DomainState:
        state = await self._throttles.report(domain)
        return replace(state, down=tuple(sorted(url.endpoint for url in self._health.down(domain))))

    def restore(self, throttles: list[SavedThrottle]) -> None:
        for throttle in throttles:
            self._health.note_pause(throttle.domain, self._throttles.restore(throttle))
        if throttles:
            self._flows.record(ForgetThrottles())

    async def close(self) -> None:
        self._is_open = False
        self._throttles.close()
        self.clear()
        await self._throttles.save()
