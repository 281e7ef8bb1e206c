"""How sync with one relay stands."""

from dataclasses import dataclass
from enum import StrEnum


class PeerState(StrEnum):
    CONNECTING = "connecting"
    SYNCING = "syncing"
    """Connected, with history still to fetch."""
    LIVE = "live"
    """Connected, and all history has been fetched."""
    INCOMPLETE = "incomplete"
    """Connected, but the relay withholds part of what it was asked for, or we are behind it."""
    PAUSED = "paused"
    """Connected, but the relay has asked us to slow down."""
    DOWN = "down"
    PRIVATE = "private"
    """Not dialled, since only its members may read it."""


@dataclass(frozen=True, slots=True)
class PeerStatus:
    """`problem` and `gaps` may quote the relay, in bounded and printable form."""

    url: str
    state: PeerState
    repositories: int = 0
    """How many known announcements name it."""
    received: int = 0
    """Events that it has delivered since start-up, duplicates included."""
    failures: int = 0
    """Failed or dropped connections in a row."""
    retry_in: float | None = None
    """Seconds until it is dialled again, or until its pause ends."""
    problem: str = ""
    """Why it is down, or what it refuses."""
    gaps: tuple[str, ...] = ()
    """History that it has, or may have, and that could not be fetched."""
    behind: tuple[str, ...] = ()
    """The repositories of which it has, or while it is down may have, a newer state than we."""
