"""Starts and retires throttles, so that any number of domains needs few threads."""

from collections.abc import Collection

from msgspec import Struct

from purgatorio.actors.clock import later
from purgatorio.actors.flows import Flows
from purgatorio.actors.throttle import LONGEST_PAUSE, WINDOW_SECONDS, Throttle
from purgatorio.messages import throttle as told
from purgatorio.messages.gauges import DomainState
from purgatorio.settings import Settings
from purgatorio.store.changes import SavedThrottle

IDLE_SECONDS = 120.0
SHORTEST_LIFE = 1.0
"""Time for a new throttle to get its turns answered before it can be made to give way."""


class _Live(Struct):
    since: float
    used: float
    fetches: int = 0
    trusted: bool = False
    """A trusted URL has been fetched there."""


class Throttles:
    """A domain is live, retiring, asleep with its memory kept here, or unknown."""

    def __init__(self, flows: Flows, settings: Settings) -> None:
        self._flows = flows
        self._settings = settings
        self._live: dict[str, _Live] = {}
        self._retiring: set[str] = set()
        self._asleep: dict[str, told.ThrottleMemory] = {}
        self._backlog: dict[str, list[told.ToThrottle]] = {}
        """Domains that wait for an actor, with their mail."""
        self._urgent: dict[str, None] = {}
        self._closed = False

    def names(self) -> set[str]:
        return {*self._live, *self._retiring, *self._asleep, *self._backlog}

    def is_live(self, domain: str) -> bool:
        return domain in self._live

    def send(self, message: told.ToThrottle) -> None:
        if live := self._live.get(message.domain):
            live.used = self._flows.now
            if isinstance(message, told.TryFetch | told.TakeTurn):
                live.fetches += 1
                live.trusted |= message.job.trusted
            self._flows.send(message)
        else:
            self._backlog.setdefault(message.domain, []).append(message)
            # Whoever enqueues has waited already, perhaps with a trusted URL.
            waited = isinstance(message, told.Enqueue)
            if waited or (isinstance(message, told.TryFetch) and message.job.trusted):
                self._urgent[message.domain] = None
            self._make_room(None)

    def fetch_over(self, domain: str) -> None:
        if live := self._live.get(domain):
            live.fetches -= 1
            self._make_room(None)

    async def report(self, domain: str) -> DomainState:
        if domain not in self._live and domain not in self._retiring:
            return self._sleeping_throttle(domain).report(self._flows.now)
        token, answer = self._flows.expect()
        question = told.ReportDomain(domain, token)
        if domain in self._live:
            self._flows.send(question)  # Unlike `send`, this does not keep it from retiring.
        else:
            self.send(question)
        state: DomainState = await answer
        return state

    def retired(self, domain: str, memory: told.ThrottleMemory) -> None:
        flows = self._flows
        self._retiring.discard(domain)
        self._asleep[domain] = memory
        if memory.queue:
            due = self._sleeping_throttle(domain).next_due(flows.now)
            flows.set_alarm(due or flows.now, self._wake, domain)
        else:
            window_ends = later(max(memory.starts, default=0.0), WINDOW_SECONDS)
            flows.set_alarm(max(window_ends, memory.paused_until), self._wake, domain)
        self._make_room(None)

    def restore(self, saved: SavedThrottle) -> float:
        """Return how long the domain is still paused. Hosts count the time that we were down."""
        now, wall = self._flows.now, self._flows.wall
        starts = tuple(later(now, min(0.0, start - wall)) for start in saved.starts)
        paused_for = min(saved.paused_until - wall, LONGEST_PAUSE)
        self.retired(saved.domain, told.ThrottleMemory(starts, later(now, paused_for)))
        return paused_for

    def close(self) -> None:
        self._closed = True
        for domain in list(self._live):
            self._retire(domain)

    async def save(self) -> None:
        """After `close`, keep each window and pause for the next start."""
        await self._flows.until(lambda: not self._retiring)
        now = self._flows.now
        shift = self._flows.wall - now
        saved = (
            SavedThrottle(
                domain,
                tuple(start + shift for start in memory.starts),
                memory.paused_until + shift if memory.paused_until > now else 0.0,
            )
            for domain, memory in self._asleep.items()
        )
        self._flows.record(*saved)

    def _sleeping_throttle(self, domain: str) -> Throttle:
        return Throttle(domain, self._settings, self._asleep.get(domain, told.ThrottleMemory()))

    def _wake(self, domain: str) -> None:
        if self._asleep[domain].queue:
            self._backlog.setdefault(domain, [])
            self._urgent[domain] = None  # It has waited already, perhaps with a trusted URL.
            self._make_room(None)
        else:
            del self._asleep[domain]

    def _make_room(self, _: None) -> None:
        flows = self._flows
        if self._closed or not self._backlog:
            return
        while len(self._live) + len(self._retiring) < self._settings.max_throttles:
            allowed = self._domains_allowed_to_start()
            domain = next((name for name in allowed if name not in self._retiring), None)
            if domain is None:
                return
            self._start(domain)
        if len(self._domains_allowed_to_start()) > len(self._retiring):
            resting = [(live.since, name) for name, live in self._live.items() if not live.fetches]
            since, domain = min(resting, default=(0.0, None))
            if domain and later(since, SHORTEST_LIFE) <= flows.now:
                self._retire(domain)
            elif domain:
                flows.set_alarm(later(since, SHORTEST_LIFE), self._make_room, None)

    def _domains_allowed_to_start(self) -> Collection[str]:
        """The waiting domains that may have an actor. Untrusted fetches keep half at most."""
        kept = sum(1 for live in self._live.values() if live.fetches and not live.trusted)
        if self._urgent or 2 * kept >= self._settings.max_throttles:
            return self._urgent
        return self._backlog

    def _start(self, domain: str) -> None:
        flows = self._flows
        flows.cancel_alarm(self._wake, domain)
        self._urgent.pop(domain, None)
        flows.send(told.StartThrottle(domain, self._asleep.pop(domain, told.ThrottleMemory())))
        self._live[domain] = _Live(flows.now, flows.now)
        flows.set_alarm(flows.after(IDLE_SECONDS), self._retire_if_idle, domain)
        for message in self._backlog.pop(domain):
            self.send(message)

    def _retire_if_idle(self, domain: str) -> None:
        live, flows = self._live[domain], self._flows
        idle_at = later(flows.now if live.fetches else live.used, IDLE_SECONDS)
        if idle_at <= flows.now:
            self._retire(domain)
        else:
            flows.set_alarm(idle_at, self._retire_if_idle, domain)

    def _retire(self, domain: str) -> None:
        del self._live[domain]
        self._retiring.add(domain)
        self._flows.cancel_alarm(self._retire_if_idle, domain)
        self._flows.send(told.Retire(domain))
