"""How fast one connection may talk."""

from purgatorio.errors import Refused


class Bucket:
    """Holds a minute's allowance, and refills evenly."""

    def __init__(self, noun: str, per_minute: int, now: float, patience: float = 0) -> None:
        self._noun = noun
        self._size = per_minute
        self._patience = patience
        self._level = float(per_minute)
        self._updated = now

    def take(self, now: float) -> float:
        """Return the seconds to wait first. Raises `Refused` if those exceed the patience."""
        self._level = min(self._size, self._level + (now - self._updated) * self._size / 60)
        self._updated = now
        wait = max(0.0, 1 - self._level) * 60 / self._size
        if wait > self._patience:
            limit = f"{self._size} {self._noun} a minute ({self._noun}-per-minute)"
            raise Refused(f"rate-limited: more than {limit}")
        self._level -= 1
        return wait

    def charge(self, amount: int) -> None:
        """The next wait pays for it."""
        self._level -= amount
