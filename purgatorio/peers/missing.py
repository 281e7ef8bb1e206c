"""Events that a relay has listed, and that we still have to get from it by id."""

from collections.abc import Collection
from dataclasses import dataclass

from purgatorio.nostr.event import EventId
from purgatorio.peers.backoff import doubled

MAX_IDS = 20_000
MAX_ROUNDS = 12


@dataclass(frozen=True, slots=True)
class Refetch:
    ids: tuple[EventId, ...]
    rounds: int
    """Requests in a row that brought none of them."""


class Missing:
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
