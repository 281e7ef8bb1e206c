"""Shares the fetch workers among domains."""

from collections import Counter, deque
from collections.abc import Callable, Iterable
from typing import assert_never

from purgatorio.actors.actor import Actor, Ref, log
from purgatorio.git.fetch.contract import FetchOutcome, FetchResult
from purgatorio.messages.base import JobId
from purgatorio.messages.pool import Fetch, PoolMessage, WorkerFreed
from purgatorio.messages.purgatory import FetchFinished
from purgatorio.messages.throttle import Abandon, CapacityFreed, Recalled
from purgatorio.text import printable

Replace = Callable[[Ref[Fetch]], Ref[Fetch] | None]
"""Dismisses a worker and returns a new one, unless none can be had."""


def strangers_share(workers: int) -> int:
    return workers // 2


class PoolActor(Actor[PoolMessage]):
    """No domain gets over three quarters of the workers, and strangers' URLs not over half."""

    def __init__(self, workers: Iterable[Ref[Fetch]], replace: Replace = lambda _: None) -> None:
        super().__init__()
        self._idle = list(workers)
        self._size = len(self._idle)
        self._replace = replace
        self._is_out_of_successors = False
        self._running: dict[JobId, tuple[Fetch, Ref[Fetch]]] = {}
        # Per trust, each domain's waiting fetches. A domain that is served goes to the back.
        self._waiting: dict[bool, dict[str, deque[Fetch]]] = {True: {}, False: {}}

    def handle(self, message: PoolMessage) -> None:
        match message:
            case Fetch(job):
                self._waiting[job.trusted].setdefault(job.domain, deque()).append(message)
            case WorkerFreed(domain, job_id, paused):
                _, worker = self._running.pop(job_id)
                self._idle.append(worker)
                if paused:
                    self._recall(domain)
            case Abandon(_, job_id):
                self._abandon(job_id)
            case _:
                assert_never(message)
        while self._idle and (fetch := self._next_fetch()):
            worker = self._idle.pop()
            self._running[fetch.job.id] = (fetch, worker)
            worker.tell(fetch)

    def _next_fetch(self) -> Fetch | None:
        jobs = [fetch.job for fetch, _ in self._running.values()]
        by_domain = Counter(job.domain for job in jobs)
        strangers = sum(not job.trusted for job in jobs)
        if strangers >= strangers_share(self._size):
            order = [True]
        elif jobs and not strangers:  # They keep one worker, so pull requests cannot starve.
            order = [False, True]
        else:
            order = [True, False]
        for trusted in order:
            queues = self._waiting[trusted]
            for domain in queues:
                if by_domain[domain] < self._size * 3 // 4:
                    queue = queues.pop(domain)
                    if len(queue) > 1:
                        queues[domain] = queue
                    return queue.popleft()
        return None

    def _recall(self, domain: str) -> None:
        for queues in self._waiting.values():
            for fetch in queues.pop(domain, ()):
                fetch.throttle.tell(Recalled(domain, fetch.job.id))

    def _abandon(self, job_id: JobId) -> None:
        """A thread cannot be killed, so the hung worker is left behind, and another steps in."""
        fetch, hung = self._running[job_id]
        successor = self._replace(hung)
        if successor:
            log.warning(
                "the fetch of %s from %s was cancelled, but does not end; going on without it",
                printable(job_id.identifier),
                job_id.domain,
            )
            self._running[job_id] = (fetch, successor)
            fetch.throttle.tell(CapacityFreed(job_id.domain, job_id))
            self.wiring.purgatory.tell(FetchFinished(job_id, FetchOutcome(FetchResult.CANCELLED)))
        elif not self._is_out_of_successors:  # The watchdog asks again every few seconds.
            log.error("too many fetches hang; each further one keeps its worker and its slot")
        self._is_out_of_successors = successor is None
