"""Runs one seed: the process, its disk and the hosts, through a story and until all is still."""

import logging
import zlib
from collections import Counter
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from random import Random
from unittest.mock import patch

from purgatorio.actors.fetching.hunt import Hunt
from purgatorio.actors.holding.rules import removal
from purgatorio.actors.throttle import ThrottleActor
from purgatorio.messages.purgatory import Shutdown
from purgatorio.settings import GIB, KIB, Settings
from purgatorio.store.database import open_for_writing
from purgatorio.store.usage import disk_reserve
from tests.simulation.disk import Disk, History, no_space
from tests.simulation.engine import Engine
from tests.simulation.events import Events
from tests.simulation.feed import Feed
from tests.simulation.hosts import ROUNDING, Hosts
from tests.simulation.records import Records
from tests.simulation.scheduler import Scheduler, Violation
from tests.simulation.stays import Stays
from tests.simulation.story import CROWD, DOMAIN, PEOPLE, Story
from tests.simulation.turns import Turns
from tests.simulation.view import View

EPOCH = 1_800_000_000
MAX_STEPS = 200_000


class Killed(BaseException):
    """SIGKILL."""


class World:
    def __init__(self, seed, narrate=None):
        self.random = random = Random(seed)
        is_private = random.random() < 0.2
        self.settings = Settings(
            domain=DOMAIN,
            max_concurrent=random.choice((1, 1, 2, 3)),
            max_per_minute=random.choice((1, 2, 4, 60)),
            fetch_workers=random.choice((2, 3, 8)),
            max_throttles=random.choice((1, 2, 256, 256)),
            hold_seconds=random.choice((60.0, 200.0, 400.0)),
            sync_delay=random.choice((0.0, 5.0, 45.0)),
            max_held_events=random.choice((5, 1000, 1000, 1000)),
            max_held_bytes=random.choice((24 * KIB, GIB, GIB)),
            max_packs=random.choice((3, 16)),
            contributor_repos=not is_private,
            private=is_private,
            archive_all=seed % 4 == 1 and not is_private,
            archive_read_only=False,
            members=tuple(one.npub for one in PEOPLE + CROWD) if is_private else (),
        )
        self.narrate = narrate
        self.digest = 0
        self.seen = Counter()
        self.failure_rate = {"store": 0, "disk": 0}
        self.disk_writes = 0
        self.disk_is_low = False
        self.engine = None
        self._wall_offsets = [EPOCH]
        self._lag = random.choice((0, 0.01, 0.05))
        self._steps_to_live = None
        self.database = open_for_writing(Path(":memory:"))
        self.turns, self.records = Turns(self), Records(self)
        self.events, self.stays, self.feed = Events(self), Stays(self), Feed(self)
        self.view = View(self)
        self.scheduler = Scheduler(random, self.turns.sent, self._received)
        self.disk = Disk(History(), self._before_write, self.records.refs_change)
        self.disk.free_bytes = self._free_bytes
        self.hosts = Hosts(self.scheduler, self.settings)
        self._story = Story(self)

    def run(self):
        with closing(self.database), self._installed():
            self._start()
            self.scheduler.spawn(self._story.tell())
            while not self._story.is_over:
                try:
                    self._step()
                except Killed:
                    self._end_process("kill", throttles_saved=False)
            self.turns.check_end()
            self.records.check_end()
        return self

    def wall(self):
        return self.scheduler.time + self._wall_offsets[-1]

    def latest_wall(self):
        """The time by the most forward setting that the wall clock has had."""
        return self.scheduler.time + max(self._wall_offsets) + ROUNDING

    def shift_wall(self, seconds):
        self._wall_offsets.append(self._wall_offsets[-1] + seconds)

    def is_ready(self):
        return self.engine is not None and self.engine.ready

    def fails(self, part):
        failing = self.failure_rate[part] and self.random.random() < self.failure_rate[part]
        self.seen[f"{part} failure"] += failing
        return failing

    def heard(self, notices):
        for notice in notices:
            self.seen[type(notice).__name__] += 1
            self.turns.heard(notice)
            self.events.heard(notice)

    def kill_within(self, steps):
        self._steps_to_live = steps

    def spare(self):
        self._steps_to_live = None

    def stop_cleanly(self):
        engine = self.engine

        def finish(drained):
            if engine.running:
                failures = self.seen["store failure"]
                engine.finish_writes()
                saved = drained and failures == self.seen["store failure"] == failures_before
                self._end_process("clean stop", saved)

        failures_before = self.seen["store failure"]
        engine.ready = False
        engine.ask(Shutdown(), lambda _: self.scheduler.after(0, lambda: finish(True)))
        self.scheduler.after(1.0, lambda: finish(False))

    def _free_bytes(self):
        """A low disk has room for owners, but not for guests and newcomers."""
        room = disk_reserve(self.database, 0) * 1.08 if self.disk_is_low else 1 << 40
        return self.settings.min_free_bytes + int(room)

    def _start(self):
        self.engine = Engine(self)

    def _end_process(self, how, throttles_saved):
        self.seen[how] += 1
        self.spare()
        self.engine.end()
        self.engine = None
        self.disk.quarantines.clear()
        self.stays.uploads.clear()
        self.turns.process_ended()
        self.hosts.process_ended(throttles_saved)
        self.scheduler.after(self.random.choice((0, 1, 20, 300)), self._start)

    def _step(self):
        scheduler = self.scheduler
        scheduler.admit_due()
        if self.engine:
            self.engine.mind_alarms()
        if not scheduler.ready:
            self._rest()
        elif self._lag and self.random.random() < self._lag:
            scheduler.time = round(scheduler.time + self.random.choice((0.01, 0.3, 2)), 5)
        else:
            self._count_down()
            scheduler.step()

    def _rest(self):
        """No mail is left, so nothing changes until the next deadline. Check, and go there."""
        scheduler = self.scheduler
        self.hosts.all_was_heard()
        patience = self.engine.mind_alarms() if self.engine else None
        alarm = None if patience is None else round(scheduler.time + patience, 5)
        until = min(at for at in (alarm, scheduler.next_due()) if at is not None)
        if self.is_ready() and until - scheduler.time > 2 * ROUNDING:
            scheduler.time = until - ROUNDING
            self.hosts.enforce_pauses()
            self.turns.check_at_rest()
            self.records.check_at_rest()
        scheduler.time = until

    def _count_down(self):
        if self._steps_to_live is not None and self.engine:
            self._steps_to_live -= 1
            if self._steps_to_live <= 0:
                raise Killed

    def _before_write(self):
        self.disk_writes += 1
        self._count_down()
        if self.fails("disk"):
            raise no_space()

    def _received(self, name, message):
        self.seen["step"] += 1
        if self.seen["step"] > MAX_STEPS:
            raise Violation("stuck", f"still busy after {MAX_STEPS} messages")
        line = f"{self.scheduler.time} {name} {type(message).__name__}"
        self.digest = zlib.crc32(line.encode(), self.digest)
        if self.narrate and not callable(message):
            self.narrate(f"{self.scheduler.time:10.3f} {name}: {message}")
        self.turns.received(message)

    @contextmanager
    def _installed(self):
        """Swap the few calls that would start a thread or touch real files, and watch others."""

        def begin(hunt, *arguments):
            self.turns.hunt_began(hunt.identifier)
            real_begin(hunt, *arguments)

        def watch(name):
            check = partial(getattr(self.stays, name), getattr(removal, name))
            return patch.object(removal, name, check)

        real_begin, disk = Hunt.begin, type(self.disk)
        with ExitStack() as stack:
            for one in (
                patch.object(ThrottleActor, "start", lambda *a: self.engine.start_throttle(*a)),
                patch.object(Hunt, "begin", begin),
                watch("expire_event"),
                watch("expire_placeholders"),
                patch("purgatorio.git.align.change_packs", disk.change_packs),
                patch.object(logging.Logger, "handle", _forbid_exceptions),
            ):
                stack.enter_context(one)
            yield


def _forbid_exceptions(_, record):
    if record.exc_info:
        error = record.exc_info[1]
        raise Violation("exception", f"{record.getMessage()}: {error!r}") from error


def simulate(seed, narrate=None):
    """Return the finished `World`, or raise `Violation`."""
    return World(seed, narrate).run()
