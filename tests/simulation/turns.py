"""The promises about scheduling: slots, turns and hunts."""

from collections import defaultdict

from purgatorio.actors.fetching.throttles import SHORTEST_LIFE
from purgatorio.actors.holding.family import Family
from purgatorio.actors.holding.wanted import wants_of
from purgatorio.messages.notices import Held, HuntEnded
from purgatorio.messages.pool import Fetch
from purgatorio.messages.purgatory import Asked, TurnOffered
from purgatorio.messages.requests import SOON, ClearAll, EnqueueSync, HuntNow, RemoveFromQueue
from purgatorio.messages.throttle import CapacityFreed, Enqueue, LeaveQueue, Recalled, TakeTurn
from purgatorio.nostr.nip34.git_event import identifier_of
from purgatorio.store.families import load_family
from purgatorio.store.overview import identifiers
from tests.simulation.scheduler import Violation

LONGEST_RETRY = 120


class Turns:
    def __init__(self, world):
        self._world = world
        self._slots = defaultdict(dict)
        self._waiting = {}
        """Jobs that are granted, but have no worker yet."""
        self._overtaken_by = defaultdict(dict)
        """By domain and waiting identifier: who has been served meanwhile."""
        self._hunt_owed = {}
        self._just_begun = set()
        self._unqueued = set()

    def process_ended(self):
        for job in (job for jobs in self._slots.values() for job in jobs.values()):
            self._world.hosts.count_from_now(job)
        self.__init__(self._world)

    def sent(self, message):
        kind = type(message)
        if kind is Fetch and message.job.id in self._waiting:
            del self._waiting[message.job.id]
        elif kind is Fetch:
            self._granted(message.job)
        elif kind is CapacityFreed or kind is Recalled:
            self._waiting.pop(message.job_id, None)
            job = self._slots[message.domain].pop(message.job_id)
            if not self._world.is_ready():  # A stop saves every granted fetch as started.
                self._world.hosts.count_from_now(job)
        elif kind is TurnOffered:
            self._world.seen["turn"] += 1
            self._overtaken_by[message.domain].pop(message.identifier, None)

    def received(self, message):
        self._just_begun.clear()
        match message.request if type(message) is Asked else message:
            case Enqueue(domain, identifier):
                self._overtaken_by[domain].setdefault(identifier, set())
            case LeaveQueue(domain, identifier):
                self._overtaken_by[domain].pop(identifier, None)
            case TakeTurn(domain, job):
                self._overtaken_by[domain].pop(job.identifier, None)
            case EnqueueSync(identifier, delay):
                self._owe_hunt(identifier, delay)
            case HuntNow(identifier):
                self._owe_hunt(identifier, 0)
            case RemoveFromQueue(identifier):
                self._unqueued.add(identifier)
                self._hunt_owed.pop(identifier, None)
            case ClearAll():
                self._unqueued.add(None)

    def heard(self, notice):
        core = self._world.engine.core
        match notice:
            case Held(event):
                identifier = identifier_of(event)
                if identifier not in self._just_begun:
                    self._owe_hunt(identifier, max(SOON, self._world.settings.sync_delay))
            case HuntEnded(identifier, complete=False):
                hunt = core.hunts.queue.hunts.get(identifier)
                if not (identifier in self._just_begun and hunt and hunt.running):
                    self._owe_hunt(identifier, LONGEST_RETRY)

    def hunt_began(self, identifier):
        self._just_begun.add(identifier)
        self._hunt_owed.pop(identifier, None)

    def check_at_rest(self):
        engine = self._world.engine
        core, now = engine.core, engine.clock.now()
        for domain in core.hunts._throttles._live:
            counted = engine.throttles[domain].report(now).in_flight
            real = self._world.hosts.in_flight(domain) + self._waiting_at(domain)
            if counted != real or engine.throttles[domain]._offered:
                raise Violation("leak", f"{domain} counts {counted} fetches; there are {real}")
        for identifier, (hunt, deadline) in list(self._hunt_owed.items()):
            if hunt is None or core.hunts.queue.hunts.get(identifier) is not hunt:
                del self._hunt_owed[identifier]
            elif deadline < now and identifier not in core.holding.rounds.busy:
                raise Violation("late hunt", f"{identifier} was due {now - deadline:.1f} s ago")
        for hunt in core.hunts.queue.hunts.values():
            for source in hunt.waiting():
                if hunt.may_start(source, now) and self._has_room(source, now):
                    raise Violation("idle", f"{source.domain} is free for {hunt.identifier}")
        for job in self._waiting.values():
            if self._has_worker(job):
                raise Violation("idle", f"a worker is free for {job.identifier} at {job.domain}")

    def check_all_hunted(self):
        core = self._world.engine.core
        for identifier in identifiers(self._world.database):
            family = Family(identifier, load_family(self._world.database, identifier))
            excused = identifier in core.hunts.queue.hunts or self._unqueued & {identifier, None}
            if not excused and wants_of(family, self._world.settings.domains):
                raise Violation("no hunt", f"{identifier} misses objects, but is not queued")

    def check_end(self):
        engine = self._world.engine
        core = engine.core
        leftovers = {
            "requests": engine.unanswered,
            "slots": [slots for slots in self._slots.values() if slots],
            "quarantines": self._world.disk.quarantines,
            "hunts": core.hunts.queue.hunts,
            "fetches": core.hunts._watchdog.fetches,
            "throttles": core.hunts._throttles.names(),
            "pushes": core.holding.pushes.running,
            "rounds": core.holding.rounds.busy,
            "families": core.holding.rounds.families,
        }
        for name, left in leftovers.items():
            if left:
                raise Violation("leak", f"{name} are left at the end: {left}")

    def _granted(self, job):
        self._slots[job.domain][job.id] = self._waiting[job.id] = job
        for waiting, served in self._overtaken_by[job.domain].items():
            if job.identifier in served and job.identifier != waiting:
                detail = f"{job.identifier} had two turns at {job.domain} while {waiting} waited"
                raise Violation("fairness", detail)
            served.add(job.identifier)

    def _owe_hunt(self, identifier, delay):
        engine = self._world.engine
        deadline, queue = engine.clock.now() + delay, engine.core.hunts.queue.hunts
        hunt, sooner = self._hunt_owed.get(identifier, (None, deadline))
        current = queue.get(identifier)
        self._hunt_owed[identifier] = (
            current,
            min(deadline, sooner) if hunt is current else deadline,
        )

    def _waiting_at(self, domain):
        return sum(job.domain == domain for job in self._waiting.values())

    def _has_worker(self, job):
        hosts, workers = self._world.hosts, self._world.settings.fetch_workers
        strangers = sum(not other.trusted for other in hosts.fetching)
        return (
            len(hosts.fetching) < workers
            and hosts.in_flight(job.domain) < workers * 3 // 4
            and (job.trusted or strangers < workers // 2)
        )

    def _has_room(self, source, now):
        engine, domain = self._world.engine, source.domain
        domains = engine.core.hunts._throttles
        if engine.core.hunts._health.is_backed_off(source.location):
            return False
        if domain not in domains._live:
            needed = [
                name
                for name, live in domains._live.items()
                if self._slots[name] or now < live.since + SHORTEST_LIFE
            ]
            if len(needed) >= self._world.settings.max_throttles:
                return False
            strangers = sum(not domains._live[name].trusted for name in needed if self._slots[name])
            if 2 * strangers >= self._world.settings.max_throttles and not source.trusted:
                return False
        return self._world.hosts.has_room(domain, self._waiting_at(domain))
