"""Git hosts that keep count of what they are asked, and the workers that ask them."""

from collections import Counter, defaultdict, deque
from functools import partial

from grasp.fetch.contract import FetchOutcome, FetchResult
from messages.purgatory import FetchFinished, FetchProgressed
from messages.repository import PublishFetch
from messages.throttle import CapacityFreed, HostContacted
from tests.simulation.disk import Quarantine
from tests.simulation.scheduler import Violation

ROUNDING = 0.001
FAULTS = (
    FetchResult.UNREACHABLE,
    FetchResult.UNREACHABLE,
    FetchResult.RATE_LIMITED,
    FetchResult.RATE_LIMITED,
    FetchResult.ANOTHER_TURN,
    FetchResult.TIMED_OUT,
    FetchResult.BAD_DATA,
    FetchResult.NO_REPOSITORY,
    FetchResult.FAILED,
)


class Hosts:
    def __init__(self, scheduler, settings):
        random = scheduler.random
        self.domains = [f"host{number}.example" for number in range(random.randint(1, 4))]
        self.fault_rate = {domain: random.choice((0, 0, 0.2, 0.6)) for domain in self.domains}
        self.commits = defaultdict(set)
        self.in_flight = Counter()
        self._scheduler = scheduler
        self._settings = settings
        self._starts = defaultdict(deque)
        self._asked_pauses, self._pauses = {}, {}

    def contacted(self, domain):
        now, starts = self._scheduler.time, self._starts[domain]
        concurrent, per_minute = self._settings.limits_for(domain)
        self.in_flight[domain] += 1
        starts.append(now)
        while starts[0] <= now - 60 + ROUNDING:
            starts.popleft()
        if self.in_flight[domain] > concurrent:
            raise Violation("limits", f"{domain} has {self.in_flight[domain]} fetches in flight")
        if len(starts) > per_minute:
            raise Violation("limits", f"{domain} saw {len(starts)} starts in a minute")
        if now < self._pauses.get(domain, 0) - ROUNDING:
            raise Violation("limits", f"{domain} was contacted during its pause")

    def ask_for_pause(self, domain, seconds):
        until = self._scheduler.time + seconds
        self._asked_pauses[domain] = max(until, self._asked_pauses.get(domain, 0))

    def pauses_were_heard(self):
        """A fetch that crossed the request for a pause is no breach; a later one is."""
        self._pauses.update(self._asked_pauses)

    def process_ended(self, throttles_saved):
        self.in_flight.clear()
        self._asked_pauses.clear()
        if not throttles_saved:
            self._starts.clear()
            self._pauses.clear()


class Fetching:
    """One job of a `FetchWorker`, which cannot run here because it blocks."""

    def __init__(self, engine, routed):
        self._engine, self._world = engine, engine.world
        self._job, self._throttle = routed.message.job, routed.throttle
        self._quarantine = Quarantine(self._world.disk, self._job.request.repo)
        self._received = 0
        self._over = False
        if self._job.cancel.cancelled:
            self._end(FetchOutcome(FetchResult.CANCELLED))
        else:
            self._process = self._fetch()
            self._world.scheduler.spawn(self._process, self._is_running)

    def _is_running(self):
        return self._engine.running and not self._over

    def _fetch(self):
        job, hosts = self._job, self._world.hosts
        hosts.contacted(job.domain)
        self._throttle.tell(HostContacted(job.domain, job.id))
        self._engine.post.purgatory.tell(FetchProgressed(job.id, 0))
        with job.cancel.interrupting(partial(self._world.scheduler.after, 0, self._interrupt)):
            outcome = yield from self._converse()
        hosts.in_flight[job.domain] -= 1
        self._end(outcome)

    def _interrupt(self):
        if self._is_running():
            self._process.close()
            self._world.hosts.in_flight[self._job.domain] -= 1
            self._end(FetchOutcome(FetchResult.CANCELLED))

    def _converse(self):
        job, hosts, random = self._job, self._world.hosts, self._world.random
        fault = random.choice(FAULTS) if random.random() < hosts.fault_rate[job.domain] else None
        yield random.choice((0, 0.1, 0.5, 2, 7))
        if fault is FetchResult.TIMED_OUT:
            for _ in range(random.choice((0, 8))):  # A trickle, and then silence.
                self._progress(1)
                yield 20
            yield 600
            raise Violation("stuck", f"a silent fetch from {job.domain} was never given up")
        if fault is FetchResult.RATE_LIMITED:
            pause = random.choice((1.0, 15.0, 60.0, 200.0))
            hosts.ask_for_pause(job.domain, pause)
            return FetchOutcome(fault, retry_after=pause)
        if fault is FetchResult.ANOTHER_TURN:
            moved = random.choice((None, f"https://{random.choice(hosts.domains)}/moved.git"))
            return FetchOutcome(fault, moved_to=moved)
        if fault:
            return FetchOutcome(fault)
        return (yield from self._deliver())

    def _deliver(self):
        job, random = self._job, self._world.random
        wants = job.request.wants
        self._progress(1 << 20)
        if found := self._world.hosts.commits[job.domain].intersection(wants):
            self._quarantine.receive(found)
            yield random.choice((0, 0.3, 6))
            self._engine.post.purgatory.tell(FetchProgressed(job.id, self._received, checking=True))
            yield random.choice((0, 0.3))
        count = len(self._quarantine.present(wants))
        if count == len(wants):
            return FetchOutcome()
        return FetchOutcome(FetchResult.PARTIAL if count else FetchResult.MISSING)

    def _progress(self, received):
        job = self._job
        if not self._received:
            self._throttle.tell(HostContacted(job.domain, job.id))
        self._received += received
        self._engine.post.purgatory.tell(FetchProgressed(job.id, self._received))

    def _end(self, outcome):
        job, post, quarantine = self._job, self._engine.post, self._quarantine
        self._over = True
        self._throttle.tell(CapacityFreed(job.domain, job.id, outcome.retry_after or 0.0))
        if quarantine.is_empty():
            quarantine.discard()
            post.purgatory.tell(FetchFinished(job.id, outcome, self._received))
        else:
            publish = PublishFetch(job.identifier, job.id, outcome, self._received, quarantine)
            post.repository(job.identifier).tell(publish)
