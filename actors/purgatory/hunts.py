"""The sync queue: when each identifier is hunted, and which source is asked next."""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial

from purgatorio.actors.purgatory.attempts import Attempts
from purgatorio.actors.purgatory.context import Context
from purgatorio.actors.purgatory.domains import Domains
from purgatorio.actors.purgatory.flights import Flights
from purgatorio.actors.purgatory.health import Health
from purgatorio.actors.purgatory.hunt import Flight, Hunt, Place, Source
from purgatorio.actors.purgatory.wanted import Wanted
from purgatorio.fetch.contract import FetchOutcome, FetchResult
from purgatorio.messages.notices import FetchEnded, FetchQueued, HuntEnded
from purgatorio.messages.purgatory import FetchFinished
from purgatorio.messages.throttle import Enqueue, SkipTurn, TakeTurn, TryFetch, Withdraw
from purgatorio.nip34.address import RepoAddress
from purgatorio.urls import parse_url

RETRY_SECONDS = (20.0, 40.0, 80.0, 120.0)
EXTRA_TURNS = {FetchResult.ANOTHER_TURN: 8, FetchResult.RATE_LIMITED: 3}
MAINTAINERS_AGAIN_SECONDS = 60.0
MAX_BEGINNING = 256
"""Hunts at their first survey. After a restart all fall due at once, and each takes memory."""

Resurvey = Callable[[str, Callable[[], None]], None]
"""Look at an identifier's repositories, call `update`, and then call back."""


class Hunts:
    def __init__(self, context: Context, domains: Domains, resurvey: Resurvey) -> None:
        self.queue: dict[str, Hunt] = {}
        self.attempts = Attempts(context)
        self.health = Health(context)
        self.flights = Flights(context, self._advance)
        self._context = context
        self._domains = domains
        self._resurvey = resurvey
        self._maybe_unheard: dict[str, None] = {}
        self._beginning: set[str] = set()
        self._overdue: OrderedDict[str, None] = OrderedDict()

    def enqueue(self, identifier: str, delay: float) -> None:
        hunt = self.queue.get(identifier) or self.queue.setdefault(identifier, Hunt(identifier))
        due = self._context.after(delay)
        hunt.retries, hunt.fresh = 0, True
        self._maybe_unheard[identifier] = None
        self._schedule(hunt, due if hunt.due is None else min(due, hunt.due))

    def skip_delays(self) -> None:
        for hunt in self.queue.values():
            if hunt.fresh and hunt.due is not None:
                self._schedule(hunt, min(hunt.due, self._context.now))

    def hunt_now(self, identifier: str) -> None:
        self.enqueue(identifier, 0.0)
        for source in self.queue[identifier].sources:
            self.health.pardon(source.url)
            self.health.pardon(source.location)
            source.memo = None

    def remove(self, identifier: str) -> bool:
        hunt = self.queue.pop(identifier, None)
        if hunt is None:
            return False
        self._maybe_unheard.pop(identifier, None)
        self._overdue.pop(identifier, None)
        self._context.cancel_alarm(self._fall_due, identifier)
        self._context.cancel_alarm(self._ask_maintainers_again, identifier)
        hunt.want(Wanted())
        self._drop_the_pointless(hunt)
        return True

    def update(self, identifier: str, wanted: Wanted) -> None:
        """Take note of what is missing after a round."""
        hunt = self.queue[identifier]
        was_pending = hunt.wanted.pending
        hunt.want(wanted)
        self.attempts.forget_former_sources(hunt)
        if was_pending and not wanted.pending:
            self._complete(hunt)
        else:
            self._advance(hunt)

    def awaited_repos(self, identifier: str) -> set[RepoAddress]:
        return self.queue[identifier].awaited_repos() if identifier in self.queue else set()

    def all_heard(self) -> bool:
        """Whether every source has had a turn, but for those on a long pause."""
        heard = []
        try:
            for identifier in self._maybe_unheard:
                hunt = self.queue[identifier]
                unheard = (source for source in hunt.sources if not source.heard)
                if hunt.fresh or hunt.surveys:
                    return False
                if any(not self.health.is_stalled(source.domain) for source in unheard):
                    return False
                heard.append(identifier)
            return True
        finally:
            for identifier in heard:
                del self._maybe_unheard[identifier]

    def throttled(self, job_id: int) -> None:
        hunt, flight = self._land(job_id)
        flight.source.tried = False
        if self._is_current(hunt):
            self._join_queue(hunt, flight.job.domain)
            self._context.send(FetchQueued(hunt.identifier, flight.job.domain))
            self._advance(hunt)

    def turn_offered(self, domain: str, identifier: str) -> None:
        if not self._domains.is_live(domain):
            return  # It is retiring, and keeps the place in its memory.
        hunt = self.queue.get(identifier)
        if hunt is None or domain not in hunt.places:
            self._domains.send(Withdraw(domain, identifier))
            return
        waiting = [source for source in self._in_order(hunt) if source.domain == domain]
        ready = next((s for s in waiting if hunt.may_start(s, self._context.now)), None)
        if waiting and not ready:
            hunt.places[domain] = Place.SKIPPED
            self._domains.send(SkipTurn(domain, identifier))
            return
        del hunt.places[domain]
        if ready is None:
            self._domains.send(Withdraw(domain, identifier))
            return
        self._domains.send(TakeTurn(domain, self.flights.take_off(hunt, ready)))
        if len(waiting) > 1:
            self._join_queue(hunt, domain)

    def finished(self, finished: FetchFinished) -> None:
        hunt, flight = self._land(finished.job_id)
        source, outcome = flight.source, finished.outcome
        if flight.given_up and outcome.result is FetchResult.CANCELLED:
            outcome = flight.given_up
        if flight.last_byte is not None:
            url = flight.job.request.url
            self._context.send(FetchEnded(hunt.identifier, url, outcome, finished.received))
        self.health.note(source.location, outcome)
        self._conclude(source, outcome)
        if finished.published or outcome.result is FetchResult.FETCHED:
            self._survey(hunt, arrived=True, then=partial(self._advance, hunt))
        if self._is_current(hunt):
            self.attempts.record(hunt.identifier, source, outcome)
            self._advance(hunt)

    def _schedule(self, hunt: Hunt, due: float) -> None:
        hunt.due = due
        self._context.set_alarm(due, self._fall_due, hunt.identifier)

    def _fall_due(self, identifier: str) -> None:
        if len(self._beginning) >= MAX_BEGINNING:
            self._overdue[identifier] = None
            return
        self._overdue.pop(identifier, None)
        self._beginning.add(identifier)
        hunt = self.queue[identifier]
        fresh, hunt.fresh, hunt.due, hunt.running = hunt.fresh, False, None, True

        def begin() -> None:
            self._beginning.discard(identifier)
            if self._overdue:
                self._context.set_alarm(self._context.now, self._call_overdue, None)
            if self._is_current(hunt):
                hunt.begin(fresh)
                again = self._context.after(MAINTAINERS_AGAIN_SECONDS)
                self._context.set_alarm(again, self._ask_maintainers_again, identifier)
                self._advance(hunt)

        self._survey(hunt, arrived=False, then=begin)

    def _call_overdue(self, _: None) -> None:
        if self._overdue and len(self._beginning) < MAX_BEGINNING:
            identifier, _ = self._overdue.popitem(last=False)
            self._schedule(self.queue[identifier], self._context.now)
            self._context.set_alarm(self._context.now, self._call_overdue, None)

    def _ask_maintainers_again(self, identifier: str) -> None:
        """Strangers' slow URLs can draw a hunt out, but not keep the maintainers' waiting."""
        hunt, context = self.queue[identifier], self._context
        busy = {s.lane.repo for s in hunt.sources if s.trusted and (s.flight or not s.tried)}
        for source in hunt.sources:
            if source.trusted and source.lane.repo not in busy:
                source.tried = False
        again = context.after(MAINTAINERS_AGAIN_SECONDS)
        context.set_alarm(again, self._ask_maintainers_again, identifier)
        self._advance(hunt)

    def _survey(self, hunt: Hunt, arrived: bool, then: Callable[[], None]) -> None:
        def surveyed() -> None:
            hunt.surveys -= 1
            hunt.deliveries -= arrived
            then()

        hunt.surveys += 1
        hunt.deliveries += arrived
        self._resurvey(hunt.identifier, surveyed)

    def _advance(self, hunt: Hunt) -> None:
        """Start whatever may start, and end the hunt if nothing is left to wait for."""
        if not self._is_current(hunt):
            return
        self._drop_the_pointless(hunt)
        if hunt.surveys:
            return
        now = self._context.now
        for source in self._in_order(hunt):
            place = hunt.places.get(source.domain)
            if place is not Place.QUEUED and hunt.may_start(source, now):
                if place is Place.SKIPPED:
                    self._join_queue(hunt, source.domain)
                else:
                    self._domains.send(TryFetch(source.domain, self.flights.take_off(hunt, source)))
        if hunt.running and not hunt.wanted.missing:
            self._complete(hunt)
        elif hunt.running and not hunt.flights:
            self._end_incomplete(hunt)

    def _in_order(self, hunt: Hunt) -> list[Source]:
        """The untried sources, the most promising first. A backed-off host loses its turn."""
        sources = []
        for source in hunt.untried():
            if self.health.is_backed_off(source.location):
                source.tried = source.heard = True
                if str(source.url) not in self.attempts.of(hunt.identifier):
                    down = FetchOutcome(FetchResult.UNREACHABLE, "the host is down, and backed off")
                    self.attempts.record(hunt.identifier, source, down)
            else:
                sources.append(source)
        return sorted(sources, key=lambda s: (not s.trusted, self.health.failed_lately(s.location)))

    def _complete(self, hunt: Hunt) -> None:
        if hunt.running or hunt.surveys:
            self._context.send(HuntEnded(hunt.identifier, complete=True))
        self.remove(hunt.identifier)

    def _end_incomplete(self, hunt: Hunt) -> None:
        hunt.rest()
        self._context.cancel_alarm(self._ask_maintainers_again, hunt.identifier)
        self._context.send(HuntEnded(hunt.identifier, complete=False))
        if hunt.due is None:
            wait = RETRY_SECONDS[min(hunt.retries, len(RETRY_SECONDS) - 1)]
            hunt.retries += 1
            self._schedule(hunt, self._context.after(wait))

    def _drop_the_pointless(self, hunt: Hunt) -> None:
        for flight in hunt.pointless_flights():
            flight.job.cancel.cancel()
        if hunt.places:
            useful = {source.domain for source in hunt.untried()}
            for domain in [domain for domain in hunt.places if domain not in useful]:
                del hunt.places[domain]
                self._domains.send(Withdraw(domain, hunt.identifier))

    def _join_queue(self, hunt: Hunt, domain: str) -> None:
        hunt.places[domain] = Place.QUEUED
        self._domains.send(Enqueue(domain, hunt.identifier))

    def _land(self, job_id: int) -> tuple[Hunt, Flight]:
        hunt, flight = self.flights.land(job_id)
        self._domains.fetch_over(flight.job.domain)
        return hunt, flight

    def _conclude(self, source: Source, outcome: FetchOutcome) -> None:
        source.memo = outcome.memo or source.memo
        moved = parse_url(outcome.moved_to) if outcome.moved_to else None
        if moved and not moved.is_at(self._context.settings.domain):
            source.location = moved
        if source.extra_turns < EXTRA_TURNS.get(outcome.result, 0):
            source.extra_turns += 1
            source.tried = False
        source.heard |= source.tried

    def _is_current(self, hunt: Hunt) -> bool:
        return self.queue.get(hunt.identifier) is hunt
