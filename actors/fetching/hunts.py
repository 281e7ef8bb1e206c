"""The course of a hunt: enqueue, look, ask the throttle, fetch, and look again."""

from collections.abc import Callable, Set
from dataclasses import replace

from purgatorio.actors.between import Look, Want
from purgatorio.actors.fetching.health import Health
from purgatorio.actors.fetching.hunt import Hunt, Life, RunningFetch, Source, Step
from purgatorio.actors.fetching.queue import SyncQueue
from purgatorio.actors.fetching.throttles import Throttles
from purgatorio.actors.fetching.watchdog import Watchdog
from purgatorio.actors.flows import Flows
from purgatorio.git.fetch.contract import FetchResult
from purgatorio.messages import purgatory as told
from purgatorio.messages.notices import FetchEnded, FetchQueued, HuntEnded
from purgatorio.messages.reports import Activity, DomainState, QueueEntry
from purgatorio.messages.throttle import Enqueue, SkipTurn, TakeTurn, TryFetch, Withdraw
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.settings import Settings
from purgatorio.store.changes import Attempt, ForgetThrottles, SavedThrottle, Untried
from purgatorio.urls import Url, parse_url

EXTRA_TURNS = {FetchResult.ANOTHER_TURN: 8, FetchResult.RATE_LIMITED: 3}
TRUSTED_SECONDS = 60.0


class Hunts:
    """The fetching half, as the rest of the `PurgatoryActor` sees it."""

    def __init__(self, flows: Flows, settings: Settings, look: Look) -> None:
        self.queue = SyncQueue(flows, self._begin)
        self._flows = flows
        self._settings = settings
        self._holding_look = look
        self._health = Health(flows)
        self._throttles = Throttles(flows, settings)
        self._watchdog = Watchdog(flows, settings)
        self._is_open = True

    def enqueue(self, identifier: str, delay: float) -> None:
        if self._is_open:
            self.queue.enqueue(identifier, delay)

    def hunt_now(self, identifier: str) -> None:
        self.queue.enqueue(identifier, 0.0).urgent = True

    def want(self, identifier: str, wants: Callable[[], list[Want]] | None) -> None:
        hunt = self.queue.hunts.get(identifier)
        if hunt and wants is None:
            if hunt.running or hunt.looks:
                self._flows.send(HuntEnded(identifier, complete=True))
            self.remove(identifier)
        elif hunt and wants and (hunt.running or hunt.looks or hunt.fetches or hunt.queued_at):
            hunt.want(wants())
            self._advance(hunt)

    def remove(self, identifier: str) -> bool:
        if hunt := self.queue.hunts.get(identifier):
            self.queue.remove(hunt)
            self._flows.cancel_alarm(self._ask_trusted_again, hunt)
            hunt.want([])
            self._drop_the_pointless(hunt)
        return hunt is not None

    def clear(self) -> None:
        for identifier in list(self.queue.hunts):
            self.remove(identifier)

    def hear(self, news: told.FetchNews) -> None:
        match news:
            case told.TurnOffered(domain, identifier):
                self._take_turn(domain, identifier)
            case told.FetchProgressed():
                self._watchdog.progressed(news)
            case told.Throttled() | told.FetchFinished():
                self._watchdog.ended(news)
            case told.Retired(domain, memory):
                self._throttles.retired(domain, memory)

    async def _begin(self, hunt: Hunt) -> None:
        fresh, hunt.fresh, hunt.due, hunt.running = hunt.fresh, False, None, True
        if fresh or not hunt.queued_at:  # One that waits for a turn is kept up to date.
            await self._look(hunt)
        if not self.queue.has(hunt):
            return
        for source in hunt.sources if hunt.urgent else ():
            self._health.pardon(source.url, source.location)
            source.memo = None
        hunt.begin(fresh)
        self._flows.set_alarm(self._flows.after(TRUSTED_SECONDS), self._ask_trusted_again, hunt)
        self._advance(hunt)

    def _advance(self, hunt: Hunt) -> None:
        """Start whatever may start, and end the hunt if nothing is left to wait for."""
        if not self.queue.has(hunt):
            return
        sources = self._in_order(hunt)
        self._drop_the_pointless(hunt)
        for source in sources:
            if source.life is Life.QUEUED or not hunt.may_start(source, self._flows.now):
                continue
            if source.domain in hunt.queued_at:
                self._join_queue(hunt, source.domain)
            else:
                self._flows.start(self._fetch(hunt, source, TryFetch))
        if hunt.running and not (hunt.fetches or hunt.looks):
            hunt.running = False
            self._flows.cancel_alarm(self._ask_trusted_again, hunt)
            self._flows.send(HuntEnded(hunt.identifier, complete=False))
            self.queue.retry(hunt)

    async def _fetch(self, hunt: Hunt, source: Source, how: type[TryFetch | TakeTurn]) -> None:
        fetch, domain = self._watchdog.watch(source, lambda: self._advance(hunt)), source.domain
        source.take(Step.SEND)
        hunt.fetches += (fetch,)
        self._throttles.send(how(domain, fetch.job))

        end = await fetch.end

        hunt.fetches = tuple(other for other in hunt.fetches if other is not fetch)
        self._throttles.fetch_over(domain)
        if isinstance(end, told.FetchFinished):
            attempt = self._conclude(fetch, end)
            if end.published or attempt.result is FetchResult.FETCHED:
                await self._look(hunt)
            if self.queue.has(hunt) and attempt.result is not FetchResult.CANCELLED:
                self._flows.record(attempt)
        elif self.queue.has(hunt):
            source.take(Step.THROTTLED)
            self._join_queue(hunt, domain)
            self._flows.send(FetchQueued(hunt.identifier, domain))
        self._advance(hunt)

    def _join_queue(self, hunt: Hunt, domain: str) -> None:
        hunt.take_at(domain, Step.JOIN_QUEUE)
        hunt.queued_at = tuple(dict.fromkeys((*hunt.queued_at, domain)))
        self._throttles.send(Enqueue(domain, hunt.identifier))

    def _take_turn(self, domain: str, identifier: str) -> None:
        """The domain has capacity again, and has reserved some for this identifier."""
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
        if ready:
            self._flows.start(self._fetch(hunt, ready, TakeTurn))
        else:
            self._throttles.send(Withdraw(domain, identifier))
        if len(waiting) > 1:
            self._join_queue(hunt, domain)

    def _conclude(self, fetch: RunningFetch, end: told.FetchFinished) -> Attempt:
        source, outcome, identifier = fetch.source, end.outcome, fetch.job.identifier
        if fetch.given_up and outcome.result is FetchResult.CANCELLED:
            outcome = fetch.given_up
        if fetch.started is not None:
            self._flows.send(FetchEnded(identifier, fetch.job.request.url, outcome, end.received))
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
        url = str(source.url)
        return Attempt(identifier, url, outcome.result, outcome.detail, self._flows.wall)

    async def _look(self, hunt: Hunt) -> None:
        hunt.looks += 1
        try:
            await self._holding_look(hunt.identifier)
        finally:
            hunt.looks -= 1

    def _in_order(self, hunt: Hunt) -> list[Source]:
        """The waiting sources, the most promising first. A backed-off host loses its turn."""
        for source in hunt.waiting():
            if self._health.is_backed_off(source.location):
                source.take(Step.HOST_DOWN)
                down = (FetchResult.UNREACHABLE, "the host is down, and backed off")
                attempt = Attempt(hunt.identifier, str(source.url), *down, self._flows.wall)
                self._flows.record(Untried(attempt))
        failed = self._health.failed_lately
        return sorted(hunt.waiting(), key=lambda one: (not one.trusted, failed(one.location)))

    def _drop_the_pointless(self, hunt: Hunt) -> None:
        for fetch in hunt.pointless_fetches():
            self._watchdog.cancel(fetch)
        useful = {source.domain for source in hunt.waiting()}
        for domain in hunt.queued_at:
            if domain not in useful:
                self._throttles.send(Withdraw(domain, hunt.identifier))
        hunt.queued_at = tuple(domain for domain in hunt.queued_at if domain in useful)

    def _ask_trusted_again(self, hunt: Hunt) -> None:
        """Slow URLs from strangers can draw a hunt out, but not keep the trusted ones waiting."""
        trusted = [source for source in hunt.sources if source.trusted]
        busy = {source.want.repo for source in trusted if source.life is not Life.TRIED}
        for source in trusted:
            if source.want.repo not in busy:
                source.take(Step.ASK_AGAIN)
        self._flows.set_alarm(self._flows.after(TRUSTED_SECONDS), self._ask_trusted_again, hunt)
        self._advance(hunt)

    def all_heard(self) -> bool:
        return self.queue.all_heard(self._health.stalled)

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

    def domains(self) -> tuple[str, ...]:
        return tuple(sorted(self._throttles.names().union(url.host for url in self._health.down())))

    async def domain_state(self, domain: str) -> DomainState:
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
