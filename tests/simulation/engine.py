"""One life of the process: the real actors, wired as `System` does, but without their threads."""

import sqlite3
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from purgatorio.actors.actor import Ref, Wiring
from purgatorio.actors.pool import PoolActor
from purgatorio.actors.purgatory import PurgatoryActor, Subscribe
from purgatorio.actors.repositories import RepositoryActor
from purgatorio.actors.store import StoreActor
from purgatorio.actors.throttle import ThrottleActor
from purgatorio.errors import PurgatorioError
from purgatorio.messages.base import Done
from purgatorio.messages.packer import CopyObjects, Repack
from purgatorio.messages.purgatory import Asked, Restore
from purgatorio.nostr.nip34.policy import Policy
from purgatorio.store.changes import Serve
from purgatorio.store.overview import load
from purgatorio.store.records import former_objects
from purgatorio.store.writer import Writer
from tests.simulation.disk import NothingShut, Quarantine
from tests.simulation.hosts import Fetching
from tests.simulation.scheduler import Inbox, Violation

_STOP = object()


@dataclass
class Clock:
    world: object
    offset: float

    def now(self):
        return round(self.world.scheduler.time + self.offset, 5)

    def wall(self):
        return self.world.wall()


class FaultyWriter(Writer):
    def __init__(self, world):
        super().__init__(world.database, world.settings)
        self._world = world
        self._admitted, self._changes = [], []

    @contextmanager
    def transaction(self, uptime, wall):
        self._admitted, self._changes = [], []
        with super().transaction(uptime, wall):
            yield
            if self._world.fails("store"):
                raise sqlite3.OperationalError("database or disk is full")
        self._world.events.committed(self._admitted, self._changes)
        self._world.feed.committed(self.feed.appended)

    def expect(self, submitted):
        submitted = list(submitted)
        self.expected = [event.id for event in submitted]
        super().expect(submitted)

    def admit(self, event, origin, terms):
        finding, unsettled = super().admit(event, origin, terms)
        self._admitted.append((event, finding))
        return finding, unsettled

    def apply(self, change):
        if isinstance(change, Serve):
            self._world.records.serving(change.subject.event)
        self._changes.append(change)
        super().apply(change)


class Reply:
    """The asker's future."""

    def __init__(self, engine, request, then):
        self._engine, self._then = engine, then
        engine.unanswered[self] = request

    def cancelled(self):
        return False

    def set_result(self, value):
        del self._engine.unanswered[self]
        self._engine.answered.append(partial(self._then, value))

    def set_exception(self, error):
        if not isinstance(error, PurgatorioError):
            raise Violation("exception", repr(error)) from error
        self.set_result(error)


class Subscriber:
    """Hears the notices of one message together, once it has been handled."""

    closed = False

    def __init__(self):
        self.notices = []
        self._offer = self.notices.extend


class Aside:
    """The actor that cancels fetches."""

    def __init__(self, scheduler):
        self.tell = partial(scheduler.after, 0)


class Engine:
    def __init__(self, world):
        self.world = world
        self.running = True
        self.ready = False
        self.unanswered, self.answered = {}, []
        self.throttles = {}
        self._inboxes, self._actors = [], []
        settings, disk = world.settings, world.disk
        saved = load(world.database)

        workers = [
            self._listen(f"worker {number}", partial(Fetching, self))
            for number in range(settings.fetch_workers)
        ]
        purgatory = PurgatoryActor(Policy(settings), True)
        self.store = StoreActor(FaultyWriter(world), disk)
        pool, repositories = (
            PoolActor(workers),
            [RepositoryActor(disk, NothingShut(disk)) for _ in range(2)],
        )
        self.core = purgatory
        self.clock = Clock(world, saved.uptime - world.scheduler.time)
        self.wiring = Wiring(
            settings,
            self.clock,
            readers=None,
            purgatory=self._adopt("purgatory", purgatory),
            store=self._adopt("store", self.store),
            pool=self._adopt("pool", pool),
            repositories=tuple(self._adopt("repository", actor) for actor in repositories),
            copier=self._listen("copier", self._pack),
            packer=self._listen("packer", self._pack),
            interrupts=Aside(world.scheduler),
            stopped=None,
        )
        for actor in (purgatory, self.store, pool, *repositories):
            actor.wiring = self.wiring
        self._subscriber = Subscriber()
        self.ask(Subscribe(self._subscriber))
        self.ask(Restore(saved), lambda _: setattr(self, "ready", True))

    def ask(self, request, then=lambda _: None):
        self.wiring.purgatory.tell(Asked(request, Reply(self, request, then)))

    def start_throttle(self, wiring, domain, memory):
        actor = ThrottleActor(wiring, domain, memory)
        self.throttles[domain] = actor._throttle
        return self._adopt(f"throttle {domain}", actor).actor

    def mind_alarms(self):
        """Ring those that are due, and return the seconds until the next."""
        return min(filter(None, [actor.mind_alarm() for actor in self._actors]), default=None)

    def finish_writes(self):
        """The end of a clean stop: the store reads its last mail and saves the clock."""
        self.wiring.purgatory.actor.close()
        for message in list(self.wiring.store.actor.mail):
            self.store.handle(message)
        self.store.close()

    def end(self):
        self.running = False
        for inbox in self._inboxes:
            inbox.close()

    def _listen(self, name, receive):
        self._inboxes.append(Inbox(self.world.scheduler, name, receive))
        return Ref(self._inboxes[-1])

    def _adopt(self, name, actor):
        def receive(message):
            if message is _STOP:
                actor.ref.actor.close()
                self._actors.remove(actor)
            else:
                actor.handle(message)
                self.world.heard(self._subscriber.notices)
                self._subscriber.notices.clear()
                while self.answered:
                    self.answered.pop(0)()

        self._actors.append(actor)
        actor.ref = self._listen(name, receive)
        actor.stop = partial(actor.ref.tell, _STOP)
        return actor.ref

    def _pack(self, call):
        def work():
            result = None
            if isinstance(call.request, CopyObjects):
                result = tuple(map(self._copy, call.request.copies))
            elif isinstance(call.request, Repack):
                repo = call.request.repo
                keep = call.request.keep | former_objects(self.world.database, repo)
                result = self.world.disk.repack(repo, keep)
            yield self.world.random.choice((0, 0.2, 3))
            self.wiring.purgatory.tell(Done(call.token, result))

        self.world.scheduler.spawn(work(), lambda: self.running)

    def _copy(self, copy):
        quarantine = Quarantine(self.world.disk, copy.target)
        quarantine.receive(self.world.disk.repository(copy.source).present(copy.oids))
        return quarantine
