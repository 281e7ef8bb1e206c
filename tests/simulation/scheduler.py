"""One thread in place of many: the seed chooses who runs next."""

import heapq
import itertools
from collections import deque
from functools import partial


class Violation(BaseException):
    """The promise `rule` was broken. Not an `Exception`, which the engine would catch."""

    def __init__(self, rule, detail):
        super().__init__(f"{rule}: {detail}")
        self.rule = rule


class Inbox:
    """Stands in for an actor's address. As with threads, mail is queued at once and in order."""

    def __init__(self, scheduler, name, receive):
        self.name = name
        self.receive = receive
        self.mail = deque()
        self.speed = scheduler.random.choice((1, 5, 5, 25))
        self._scheduler = scheduler
        self._open = True

    def tell(self, message):
        self._scheduler.on_send(message)
        if self._open:
            if not self.mail:
                self._scheduler.ready.append(self)
            self.mail.append(message)

    def is_alive(self):
        return self._open

    def close(self):
        self._open = False
        if self.mail:
            self.mail.clear()
            self._scheduler.ready.remove(self)


class Scheduler:
    def __init__(self, random, on_send, on_receive):
        self.random = random
        self.on_send = on_send
        self.time = 0.0
        """The true time, as hosts see it."""
        self.ready = []
        self._on_receive = on_receive
        self._agenda = []
        self._order = itertools.count()
        self._world = Inbox(self, "world", lambda action: action())

    def after(self, seconds, action):
        heapq.heappush(self._agenda, (round(self.time + seconds, 5), next(self._order), action))

    def spawn(self, process, is_alive=lambda: True):
        """Run a generator that yields the seconds it wants to sleep."""
        if is_alive() and (seconds := next(process, None)) is not None:
            self.after(seconds, partial(self.spawn, process, is_alive))

    def next_due(self):
        return self._agenda[0][0] if self._agenda else None

    def admit_due(self):
        while self._agenda and self._agenda[0][0] <= self.time:
            self._world.tell(heapq.heappop(self._agenda)[2])

    def step(self):
        ready = self.ready
        inbox = ready[0]
        if len(ready) > 1:
            (inbox,) = self.random.choices(ready, [one.speed for one in ready])
        message = inbox.mail.popleft()
        if not inbox.mail:
            ready.remove(inbox)
        self._on_receive(inbox.name, message)
        inbox.receive(message)
