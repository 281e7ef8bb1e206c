"""To the timer."""

from dataclasses import dataclass

from purgatorio.messages.base import Recipient, Wake


@dataclass(frozen=True, slots=True)
class SetAlarm:
    """Send `Wake` at this time, in place of the sleeper's earlier alarm."""

    sleeper: Recipient[Wake]
    at: float
