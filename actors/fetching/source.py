"""One URL in one hunt, and the life that it leads there."""

from collections.abc import Hashable
from dataclasses import dataclass
from enum import Enum, auto

from purgatorio.actors.between import Want
from purgatorio.urls import Url


class Life(Enum):
    UNTRIED = auto()
    """To be fetched as soon as the hunt allows."""
    QUEUED = auto()
    """It waits for a turn at its domain's throttle."""
    SKIPPED = auto()
    """Its turn came while another fetch was in the way, and its place is kept."""
    IN_FLIGHT = auto()
    OUTDATED = auto()
    """In flight, and to be asked once more."""
    TRIED = auto()


class Step(Enum):
    ASK_AGAIN = auto()
    JOIN_QUEUE = auto()
    SKIP_TURN = auto()
    SEND = auto()
    THROTTLED = auto()
    END = auto()
    HOST_DOWN = auto()


WAITING = (Life.UNTRIED, Life.QUEUED, Life.SKIPPED)
FLYING = (Life.IN_FLIGHT, Life.OUTDATED)

# A step leaves a source as it is unless it is listed here.
_NEXT: dict[Step, dict[Life, Life]] = {
    Step.ASK_AGAIN: {Life.TRIED: Life.UNTRIED, Life.IN_FLIGHT: Life.OUTDATED},
    Step.JOIN_QUEUE: dict.fromkeys(WAITING, Life.QUEUED),
    Step.SKIP_TURN: dict.fromkeys(WAITING, Life.SKIPPED),
    Step.SEND: dict.fromkeys(WAITING, Life.IN_FLIGHT),
    Step.THROTTLED: dict.fromkeys(FLYING, Life.UNTRIED),
    Step.END: {Life.IN_FLIGHT: Life.TRIED, Life.OUTDATED: Life.UNTRIED},
    Step.HOST_DOWN: dict.fromkeys(WAITING, Life.TRIED),
}


@dataclass(slots=True, eq=False)
class Source:
    url: Url
    location: Url
    """Where `url` redirects to, or itself."""
    want: Want
    trusted: bool
    life: Life
    heard: bool
    """It has been tried since the identifier was last enqueued."""
    extra_turns: int = 0
    memo: Hashable = None

    @property
    def domain(self) -> str:
        return self.location.host

    def take(self, step: Step) -> None:
        self.life = _NEXT[step].get(self.life, self.life)
        self.heard |= self.life is Life.TRIED
