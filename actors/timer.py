"""Turns deadlines into messages."""

from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, assert_never

from purgatorio.actors.base import Actor
from purgatorio.actors.clock import Deadlines
from purgatorio.messages.base import Wake
from purgatorio.messages.timer import SetAlarm, Sleeper, TimerMessage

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


class TimerActor(Actor[TimerMessage]):
    def __init__(self) -> None:
        inbox = _AlarmInbox()
        inbox.patience, inbox.ring = self._until_next, lambda: self.ref.tell(Wake())
        super().__init__(inbox)
        self._alarms: Deadlines[Sleeper] = Deadlines()

    def handle(self, message: TimerMessage) -> None:
        match message:
            case SetAlarm(sleeper, at):
                if at is None:
                    self._alarms.cancel(sleeper)
                else:
                    self._alarms.set(sleeper, at)
            case Wake():
                pass
            case _:
                assert_never(message)
        for sleeper in self._alarms.take_due(self.wiring.clock.now()):
            sleeper.tell(Wake())

    def _until_next(self) -> float | None:
        at = self._alarms.next()
        return None if at is None else min(max(0.0, at - self.wiring.clock.now()), _LONGEST_SLEEP)
