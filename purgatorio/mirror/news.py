"""What the thread that reads relays tells the one that runs the mirror."""

from dataclasses import dataclass

from purgatorio.messages.notices import Released
from purgatorio.mirror.files import Entry


@dataclass(frozen=True, slots=True)
class Found:
    entries: tuple[Entry, ...]


@dataclass(frozen=True, slots=True)
class Reading:
    relays: tuple[str, ...]
    """Those that have more to give."""


@dataclass(frozen=True, slots=True)
class CaughtUp:
    """Every relay has given what it will."""

    errors: tuple[str, ...]
    """Sources that could not be read."""
    gaps: tuple[str, ...]
    is_whole: bool
    """No event is known to be outstanding, so a repository without a state really has none."""


News = Found | Reading | CaughtUp | Released | Exception
