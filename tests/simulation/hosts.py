"""Git hosts that keep count of what they are asked, and the workers that ask them."""

from collections import defaultdict, deque
from functools import partial

from purgatorio.actors.worker import FetchWorker
from purgatorio.git.fetch.contract import FetchOutcome, FetchResult
from purgatorio.messages.purgatory import FetchProgressed
from purgatorio.messages.throttle import HostContacted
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
        self.fetching = {}
        """The jobs in progress, each with whether its host has answered."""
        self._scheduler = scheduler
        self._settings = settings
        self._starts = defaultdict(deque)
        self._asked_pauses, self._pauses = {}, {}
        # The same as the engine may see them: dated by when the news must have reached it.
        self._unheard_starts, self._unheard_pauses = set(), []
        self._heard_starts, self._heard_pauses = defaultdict(dict), defaultdict(float)

    def in_flight(self, domain):
        return sum(job.domain == domain for job in self.fetching)

    def delivering(self):
        """The repositories for which the engine knows that wanted data is arriving."""
        jobs = (job for job, answered in self.fetching.items() if answered)
        heard = (job for job in jobs if job not in self._unheard_starts)
        return [job.request.repo for job in heard if not job.cancel.cancelled]

    def has_room(self, domain, granted):
        """Whether the limits surely allow one fetch more, beside `granted` unstarted ones."""
        now = self._scheduler.time
        concurrent, per_minute = self._settings.limits_for(domain)
        recent = sum(now < at + 60 for at in self._heard_starts[domain].values())
        has_slot = self.in_flight(domain) + granted < concurrent
        return has_slot and recent + granted < per_minute and self._heard_pauses[domain] <= now

    def contacted(self, job):
        domain = job.domain
        now, starts = self._scheduler.time, self._starts[domain]
        concurrent, per_minute = self._settings.limits_for(domain)
        self.fetching[job] = False
        self.count_from_now(job)
        starts.append(now)
        while starts[0] <= now - 60 + ROUNDING:
            starts.popleft()
        if self.in_flight(domain) > concurrent:
            raise Violation("limits", f"{domain} has {self.in_flight(domain)} fetches in flight")
        if len(starts) > per_minute:
            raise Violation("limits", f"{domain} saw {len(starts)} starts in a minute")
        if now < self._pauses.get(domain, 0) - ROUNDING:
            raise Violation("limits", f"{domain} was contacted during its pause")

    def answered(self, job):
        self.fetching[job] = True
        self.count_from_now(job)

    def count_from_now(self, job):
        self._unheard_starts.add(job)

    def ask_for_pause(self, domain, seconds):
        self._unheard_pauses.append((domain, seconds))
        until = self._scheduler.time + seconds
        self._asked_pauses[domain] = max(until, self._asked_pauses.get(domain, 0))

    def all_was_heard(self):
        now = self._scheduler.time
        while self._unheard_starts:
            job = self._unheard_starts.pop()
            self._heard_starts[job.domain][job] = now
        while self._unheard_pauses:
            domain, seconds = self._unheard_pauses.pop()
            self._heard_pauses[domain] = max(now + seconds, self._heard_pauses[domain])

    def enforce_pauses(self):
        """A fetch that crossed the request for a pause is no breach; a later one is."""
        self._pauses.update(self._asked_pauses)

    def process_ended(self, throttles_saved):
        self.fetching.clear()
        self._asked_pauses.clear()
        if not throttles_saved:
            self._starts.clear()
            self._pauses.clear()


class Fetching:
    """Stands in for a worker's transfer, which blocks. The real worker then deals with its end."""

    def __init__(self, engine, fetch):
        self._engine, self._world, self._message = engine, engine.world, fetch
        self._job, self._throttle = fetch.job, fetch.throttle
        self._outcome = None
        self.received = 0
        if self._job.cancel.cancelled:
            self._finish(FetchOutcome(FetchResult.CANCELLED), None)
        else:
            self.quarantine = Quarantine(self._world.disk, self._job.request.repo)
            self._process = self._fetch()
            self._world.scheduler.spawn(self._process, self._is_running)

    @property
    def worth_keeping(self):
        return not self.quarantine.is_empty()

    def _is_running(self):
        return self._engine.running and self._outcome is None

    def _fetch(self):
        job = self._job
        self._world.hosts.contacted(job)
        self._throttle.tell(HostContacted(job.domain, job.id))
        self._engine.wiring.purgatory.tell(FetchProgressed(job.id, 0))
        with job.cancel.interrupting(partial(self._world.scheduler.after, 0, self._interrupt)):
            outcome = yield from self._converse()
        self._end(outcome)

    def _interrupt(self):
        if self._is_running():
            self._process.close()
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
            self.quarantine.receive(found)
            yield random.choice((0, 0.3, 6))
            self._engine.wiring.purgatory.tell(
                FetchProgressed(job.id, self.received, checking=True)
            )
            yield random.choice((0, 0.3))
        count = len(self.quarantine.present(wants))
        if count == len(wants):
            return FetchOutcome()
        return FetchOutcome(FetchResult.PARTIAL if count else FetchResult.MISSING)

    def _progress(self, received):
        job = self._job
        if not self.received:
            self._world.hosts.answered(job)
            self._throttle.tell(HostContacted(job.domain, job.id))
        self.received += received
        self._engine.wiring.purgatory.tell(FetchProgressed(job.id, self.received))

    def _end(self, outcome):
        self._outcome = outcome
        del self._world.hosts.fetching[self._job]
        self._finish(outcome, self)

    def _finish(self, outcome, transfer):
        worker = FetchWorker(fetcher=None)
        worker.wiring = self._engine.wiring
        worker.finish(self._message, outcome, transfer)
