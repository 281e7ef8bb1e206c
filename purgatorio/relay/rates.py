"""How fast one connection may talk."""

from purgatorio.errors import Refused


class Bucket:
    """Holds a minute's allowance, and refills evenly."""

    def __init__(self, noun: str, per_minute: int, now: float) -> None:
        self._noun = noun
        self._size = per_minute
        self._level = float(per_minute)
        self._updated = now

    def take(self, now: float) -> None:
        """Raises `Refused` when empty."""
        self._level = min(self._size, self._level + (now - self._updated) * self._size / 60)
        self._updated = now
        if self._level < 1:
            limit = f"{self._size} {self._noun} a minute ({self._noun}-per-minute)"
            raise Refused(f"rate-limited: more than {limit}")
        self._level -= 1
