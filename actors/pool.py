"""Shares the fetch workers among domains."""

from collections import Counter, deque
from collections.abc import Iterable

from purgatorio.actors.base import Actor, Ref
from purgatorio.messages.job import FetchJob
from purgatorio.messages.pool import Fetch, PoolMessage
from purgatorio.messages.throttle import Recalled


def strangers_share(workers: int) -> int:
    return workers // 2


class PoolActor(Actor[PoolMessage]):
    """No domain gets over three quarters of the workers, and strangers' URLs not over half."""

    def __init__(self, workers: Iterable[Ref[Fetch]]) -> None:
        super().__init__()
        self._idle = list(workers)
        self._size = len(self._idle)
        self._running: dict[int, tuple[FetchJob, Ref[Fetch]]] = {}
        # Per trust, each domain's waiting fetches. A domain that is served goes to the back.
        self._waiting: dict[bool, dict[str, deque[Fetch]]] = {True: {}, False: {}}

    def handle(self, message: PoolMessage) -> None:
        if isinstance(message, Fetch):
            job = message.job
            self._waiting[job.trusted].setdefault(job.domain, deque()).append(message)
        else:
            self._idle.append(self._running.pop(message.job_id)[1])
            for queues in self._waiting.values() if message.paused else ():
                for recalled in queues.pop(message.domain, ()):
                    recalled.throttle.tell(Recalled(message.domain, recalled.job.id))
        while self._idle and (fetch := self._next_fetch()):
            worker = self._idle.pop()
            self._running[fetch.job.id] = (fetch.job, worker)
            worker.tell(fetch)

    def _next_fetch(self) -> Fetch | None:
        by_domain = Counter(job.domain for job, _ in self._running.values())
        strangers = sum(not job.trusted for job, _ in self._running.values())
        # Strangers keep one worker's worth of progress, so pull requests cannot starve.
        for trusted in (False, True) if self._running and not strangers else (True, False):
            queues = self._waiting[trusted]
            for domain in queues if trusted or strangers < strangers_share(self._size) else ():
                if by_domain[domain] < self._size * 3 // 4:
                    queue = queues.pop(domain)
                    if len(queue) > 1:
                        queues[domain] = queue
                    return queue.popleft()
        return None
