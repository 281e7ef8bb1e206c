"""To the timer."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Protocol

from purgatorio.messages.base import Wake


class Sleeper(Hashable, Protocol):
    def tell(self, message: Wake) -> None: ...


@dataclass(frozen=True, slots=True)
class SetAlarm:
    """Send `Wake` at this time, in place of the sleeper's earlier alarm."""

    sleeper: Sleeper
    at: float | None


TimerMessage = SetAlarm | Wake
