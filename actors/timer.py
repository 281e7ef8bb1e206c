"""Turns deadlines into messages."""

from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any

from purgatorio.actors.base import Actor
from purgatorio.actors.clock import Deadlines
from purgatorio.messages.base import Recipient, Wake
from purgatorio.messages.timer import SetAlarm

_LONGEST_SLEEP = 86400.0


class _AlarmInbox(SimpleQueue[Any]):
    """Rings when its owner's next deadline comes before its next message."""

    patience: Callable[[], float | None]
    ring: Callable[[], None]

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        try:
            return super().get(timeout=self.patience())
        except Empty:
            self.ring()
            return super().get()


class TimerActor(Actor[SetAlarm | Wake]):
    def __init__(self) -> None:
        inbox = _AlarmInbox()
        inbox.patience, inbox.ring = self._until_next, lambda: self.ref.tell(Wake())
        super().__init__(inbox)
        self._alarms: Deadlines[Recipient[Wake]] = Deadlines()

    def handle(self, message: SetAlarm | Wake) -> None:
        if isinstance(message, SetAlarm):
            self._alarms.set(message.sleeper, message.at)
        for sleeper in self._alarms.take_due(self.wiring.clock.now()):
            sleeper.tell(Wake())

    def _until_next(self) -> float | None:
        at = self._alarms.next()
        return None if at is None else min(max(0.0, at - self.wiring.clock.now()), _LONGEST_SLEEP)
