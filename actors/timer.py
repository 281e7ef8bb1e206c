"""Turns deadlines into messages."""

from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, assert_never, cast

from pykka._envelope import Envelope

from purgatorio.actors.base import Actor
from purgatorio.actors.clock import Deadlines
from purgatorio.messages.base import Wake
from purgatorio.messages.timer import SetAlarm, Sleeper, TimerMessage

_LONGEST_SLEEP = 86400.0


class _AlarmInbox(SimpleQueue[Any]):
    """Yields `Wake` when its owner's next deadline comes before its next message."""

    patience: Callable[[], float | None]

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        try:
            return super().get(timeout=self.patience())
        except Empty:
            return Envelope(Wake())


class TimerActor(Actor[TimerMessage]):
    def __init__(self) -> None:
        super().__init__()
        self._alarms: Deadlines[Sleeper] = Deadlines()
        cast(_AlarmInbox, self.actor_inbox).patience = self._until_next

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
        for sleeper in self._alarms.take_due(self.post.clock.now()):
            sleeper.tell(Wake())

    def _until_next(self) -> float | None:
        at = self._alarms.next()
        return None if at is None else min(max(0.0, at - self.post.clock.now()), _LONGEST_SLEEP)

    @staticmethod
    def _create_actor_inbox() -> Any:
        return _AlarmInbox()
