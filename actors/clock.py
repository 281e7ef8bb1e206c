"""The one clock, and the deadlines that are read against it."""

import heapq
import itertools
import math
import time
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)

# Rounding keeps 179.9 + 0.1 from falling short of 180.
_DIGITS = 5


def later(now: float, seconds: float) -> float:
    return round(now + seconds, _DIGITS)


@dataclass(frozen=True, slots=True)
class Clock:
    """Seconds that the data directory has been in use: monotonic, and still while we are down."""

    offset: float
    running: bool

    @classmethod
    def resuming_at(cls, uptime: float, running: bool) -> "Clock":
        return cls(uptime - time.monotonic() if running else uptime, running)

    def now(self) -> float:
        return later(time.monotonic(), self.offset) if self.running else self.offset

    def wall(self) -> float:
        """Unix time: for records and the dates in events. Alarms count in `now`."""
        return time.time()


class Deadlines(Generic[K]):
    """At most one deadline per key. Every operation is logarithmic."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, K]] = []
        self._current: dict[K, tuple[float, int, K]] = {}
        self._order = itertools.count()

    def __contains__(self, key: K) -> bool:
        return key in self._current

    def get(self, key: K) -> float:
        return self._current[key][0] if key in self._current else math.inf

    def set(self, key: K, at: float) -> None:
        entry = self._current[key] = (at, next(self._order), key)
        heapq.heappush(self._heap, entry)
        if len(self._heap) > 1.25 * len(self._current) + 64:  # The rest were cancelled or moved.
            self._heap = list(self._current.values())
            heapq.heapify(self._heap)

    def cancel(self, key: K) -> None:
        self._current.pop(key, None)

    def next(self) -> float | None:
        heap = self._heap
        while heap and self._current.get(heap[0][2]) is not heap[0]:
            heapq.heappop(heap)
        return heap[0][0] if heap else None

    def take_due(self, now: float) -> Iterator[K]:
        while (at := self.next()) is not None and at <= now:
            key = heapq.heappop(self._heap)[2]
            del self._current[key]
            yield key
