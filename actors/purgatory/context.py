"""What every part of purgatory is handed: the time, the settings and a way to speak."""

import itertools
import logging
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from purgatorio.actors.clock import Deadlines, later
from purgatorio.messages.base import Answer, Ticket
from purgatorio.messages.chores import ChoreMessage
from purgatorio.messages.notices import Notice
from purgatorio.messages.purgatory import Done, Failure, Result
from purgatorio.messages.repository import RepositoryMessage
from purgatorio.messages.store import StoreMessage, Write
from purgatorio.messages.throttle import StartThrottle, ToThrottle
from purgatorio.nip34.policy import Policy
from purgatorio.settings import Settings
from purgatorio.store.changes import Change

K = TypeVar("K", bound=Hashable)

Outgoing = (
    StoreMessage | RepositoryMessage | ChoreMessage | StartThrottle | ToThrottle | Notice | Answer
)

log = logging.getLogger("purgatorio.engine")


class Context:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.policy = Policy(settings)
        self.now = 0.0
        self.wall = 0.0
        self.outbox: list[Outgoing] = []
        self.alarms: Deadlines[tuple[Callable[[Any], None], Any]] = Deadlines()
        self._actions: dict[Callable[[Any], None], Callable[[Any], None]] = {}
        """Each mention of a method makes a new object; this keeps one for all its alarms."""
        self._tokens = itertools.count()
        self._expected: dict[int, Callable[[Result], None]] = {}

    def send(self, message: Outgoing) -> None:
        self.outbox.append(message)

    def answer(self, ticket: Ticket | None, value: object) -> None:
        if ticket is not None:
            self.send(Answer(ticket, value))

    def after(self, seconds: float) -> float:
        return later(self.now, seconds)

    def set_alarm(self, at: float, action: Callable[[K], None], subject: K) -> None:
        """Call `action(subject)` at that time, in place of an earlier alarm for the same."""
        self.alarms.set((self._actions.setdefault(action, action), subject), at)

    def cancel_alarm(self, action: Callable[[K], None], subject: K) -> None:
        self.alarms.cancel((action, subject))

    def expect(self, then: Callable[[Result], None]) -> int:
        """Return a token to send along. `then` is called with the result that comes back."""
        token = next(self._tokens)
        self._expected[token] = then
        return token

    def fulfil(self, done: Done) -> None:
        self._expected.pop(done.token)(done.result)

    def record(self, *changes: Change) -> None:
        """Write something that nobody waits for, and whose loss would break no promise."""
        self.send(Write(self.expect(_log_failure), changes))


def _log_failure(result: Result) -> None:
    if isinstance(result, Failure):
        log.debug("a record was dropped: %s", result.reason)
