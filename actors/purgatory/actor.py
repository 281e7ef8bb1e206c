"""The thread around `Purgatory`: it delivers what that decides."""

import itertools
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from purgatorio.actors.base import Actor, Dismiss, Ref, log, settle
from purgatorio.actors.purgatory.context import Outgoing
from purgatorio.actors.purgatory.core import Purgatory
from purgatorio.actors.subscription import Subscription
from purgatorio.actors.throttle import ThrottleActor
from purgatorio.errors import Stopped
from purgatorio.messages.base import Answer, Ticket, Wake
from purgatorio.messages.chores import ChoreMessage
from purgatorio.messages.notices import Notice
from purgatorio.messages.purgatory import PurgatoryMessage, Retired
from purgatorio.messages.repository import RepositoryMessage
from purgatorio.messages.store import StoreMessage
from purgatorio.messages.throttle import StartThrottle, ThrottleMessage
from purgatorio.settings import Settings


@dataclass(frozen=True, slots=True)
class Asked:
    request: Any
    reply: "Future[Any]"


@dataclass(frozen=True, slots=True)
class Subscribe:
    subscription: Subscription[Any]


class PurgatoryActor(Actor[PurgatoryMessage | Asked | Subscribe]):
    """Does no I/O, and never waits for a reply."""

    def __init__(self, settings: Settings, hunting: bool) -> None:
        super().__init__()
        self._purgatory = Purgatory(settings, hunting)
        self._throttles: dict[str, Ref[ThrottleMessage]] = {}
        self._subscriptions: list[Subscription[Any]] = []
        self._askers: dict[Ticket, Future[Any]] = {}
        self._tickets = map(Ticket, itertools.count())

    def handle(self, message: PurgatoryMessage | Asked | Subscribe) -> None:
        ticket = None
        if isinstance(message, Subscribe):
            self._subscriptions = [one for one in self._subscriptions if not one.closed]
            self._subscriptions.append(message.subscription)
            return
        if isinstance(message, Asked):
            ticket = next(self._tickets)
            self._askers[ticket] = message.reply
        elif isinstance(message, Retired):
            del self._throttles[message.domain]
        request = message.request if isinstance(message, Asked) else message
        clock = self.post.clock
        now = clock.now()
        outbox = self._purgatory.handle(request, now, clock.wall(), ticket)
        try:
            self._deliver(outbox)
        except Exception:
            log.exception("purgatory's decisions cannot be delivered, so it cannot go on")
            self.stop()
        self.wake_at(self._purgatory.next_due(), now)

    def children(self) -> tuple[Ref[Any], ...]:
        return tuple(self._throttles.values())

    def turn_away(self, message: object) -> None:
        if isinstance(message, Asked):
            self._askers[next(self._tickets)] = message.reply
        elif isinstance(message, Subscribe):
            message.subscription.close()
        super().turn_away(message)

    def close(self) -> None:
        for throttle in self._throttles.values():
            throttle.deliver(Dismiss(Future()))
        for reply in self._askers.values():
            settle(reply, Stopped("the system has stopped"))
        for subscription in self._subscriptions:
            subscription.close()

    def _deliver(self, outbox: list[Outgoing]) -> None:
        post = self.post
        notices: list[Notice] = []
        answers: list[Answer] = []
        for message in outbox:
            if isinstance(message, StoreMessage):
                post.store.tell(message)
            elif isinstance(message, Answer):
                answers.append(message)
            elif isinstance(message, Notice):
                notices.append(message)
            elif isinstance(message, RepositoryMessage):
                post.repository(message.identifier).tell(message)
            elif isinstance(message, ChoreMessage):
                post.packer.tell(message)
            elif isinstance(message, StartThrottle):
                throttle = Ref[ThrottleMessage](
                    ThrottleActor.start(post, message.domain, message.memory)
                )
                self._throttles[message.domain] = throttle
                throttle.tell(Wake())  # Its memory may hold a queue.
            else:
                self._throttles[message.domain].tell(message)
        # Whoever has an answer can rely on subscribers having been told.
        for subscription in self._subscriptions if notices else ():
            subscription._offer(notices)
        for answer in answers:
            settle(self._askers.pop(answer.ticket), answer.value)
