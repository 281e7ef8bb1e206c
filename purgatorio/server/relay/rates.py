"""How fast a connection, an author and an address may talk."""

from collections.abc import Callable

from cachetools import LRUCache

from purgatorio.errors import Refused
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event
from purgatorio.web.clients import is_local

LONGEST_WAIT = 5.0
"""ngit gives up on an `OK` after ten seconds."""
MAX_BUCKETS = 20_000

Limit = Callable[[], int]
"""Asked each time, since a reload may change it."""


class Bucket:
    """Holds a minute's allowance, and refills evenly."""

    def __init__(
        self, noun: str, per_minute: Limit, now: float, patience: float = 0, whose: str = ""
    ) -> None:
        self._noun = noun
        self._whose = whose
        self._per_minute = per_minute
        self._patience = patience
        self._level = float(per_minute())
        self._updated = now

    def take(self, now: float, amount: int = 1) -> float:
        """Return the seconds to wait first. Raises `Refused` if those exceed the patience."""
        size = self._refill(now)
        wait = 0.0 if self._level >= 1 else (1 - self._level) * 60 / size
        if wait > self._patience:
            limit = f"{size} {self._noun} a minute{self._whose} ({self._noun}-per-minute)"
            raise Refused(f"rate-limited: more than {limit}")
        self._level -= amount
        return wait

    def charge(self, now: float, amount: int) -> None:
        """Take without waiting. If that leaves a debt, the next `take` waits for it."""
        self._refill(now)
        self._level -= amount

    def _refill(self, now: float) -> int:
        """Return its size."""
        size = self._per_minute()
        self._level = min(size, self._level + (now - self._updated) * size / 60)
        self._updated = now
        return size


class Buckets:
    """One for each author or address, over all connections. The longest unused is forgotten."""

    def __init__(self, per_minute: Limit, whose: str, most: int = MAX_BUCKETS) -> None:
        self._per_minute = per_minute
        self._whose = whose
        self._buckets: LRUCache[str, Bucket] = LRUCache(most)

    def wait(self, key: str, now: float) -> float:
        """Like `Bucket.take`, but it takes nothing."""
        return self._buckets[key].take(now, 0) if key in self._buckets else 0.0

    def charge(self, key: str, now: float, amount: int) -> None:
        if key not in self._buckets:
            self._buckets[key] = Bucket("events", self._per_minute, now, LONGEST_WAIT, self._whose)
        self._buckets[key].charge(now, amount)


class EventRates:
    """The allowances that reconnecting does not refill."""

    def __init__(self, per_connection: Limit) -> None:
        self.per_connection = per_connection
        self.authors = Buckets(lambda: 2 * per_connection(), " by one author")
        self.addresses = Buckets(lambda: 10 * per_connection(), " from one address")


class Allowance:
    """All that one connection's events count against."""

    def __init__(self, rates: EventRates, address: str, now: float) -> None:
        self._rates = rates
        self._own = Bucket("events", rates.per_connection, now, LONGEST_WAIT)
        # A local address may be a proxy that we were not told of, with everybody behind it.
        self._address = None if is_local(address) else address
        self._not_before = now

    def take(self, now: float) -> float:
        """Like `Bucket.take`, before an event is parsed."""
        addresses, address = self._rates.addresses, self._address
        wait = max(addresses.wait(address, now) if address else 0.0, self._own.take(now))
        if address:
            addresses.charge(address, now, 1)
        return max(wait, self._not_before - now)

    def weigh(self, event: Event, now: float, extra: int) -> None:
        """Raises `Refused` if its author is far over the limit. A little over delays the next."""
        if extra:
            self._own.charge(now, extra)
        if extra and self._address:
            self._rates.addresses.charge(self._address, now, extra)
        self._not_before = now + self._rates.authors.wait(event.pubkey, now)

    def stored(self, event: Event, now: float, amount: int) -> None:
        """An author pays only for what is stored, since anybody can replay the rest."""
        if not kinds.is_ephemeral(event.kind):
            self._rates.authors.charge(event.pubkey, now, amount)
