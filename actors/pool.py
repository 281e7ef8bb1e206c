"""Shares the fetch workers among domains."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar, assert_never

from purgatorio.actors.base import Actor, Ref
from purgatorio.messages.job import FetchJob
from purgatorio.messages.pool import Granted, PoolMessage, WorkerFreed
from purgatorio.messages.throttle import Recalled, ThrottleMessage
from purgatorio.messages.worker import Fetch, WorkerMessage

M = TypeVar("M")


@dataclass(frozen=True, slots=True)
class Routed(Generic[M]):
    """A message with the address of its throttle, which only purgatory could look up."""

    message: M
    throttle: Ref[ThrottleMessage]


def strangers_share(workers: int) -> int:
    return workers // 2


class Pool:
    """No domain gets over three quarters of the workers, and strangers' URLs not over half."""

    def __init__(self, workers: int) -> None:
        self._idle = list(range(workers))
        self._domain_share = workers * 3 // 4
        self._stranger_share = strangers_share(workers)
        self._running: dict[int, Fetch] = {}
        self._by_domain: Counter[str] = Counter()
        self._strangers = 0
        # Per trust, each domain's waiting jobs. A domain that is served goes to the back.
        self._waiting: dict[bool, dict[str, deque[FetchJob]]] = {True: {}, False: {}}

    def handle(self, message: PoolMessage) -> list[Fetch | Recalled]:
        out: list[Fetch | Recalled] = []
        match message:
            case Granted(job):
                self._waiting[job.trusted].setdefault(job.domain, deque()).append(job)
            case WorkerFreed(domain, job_id, paused):
                self._finish(self._running.pop(job_id))
                for queues in self._waiting.values() if paused else ():
                    out += [Recalled(domain, job.id) for job in queues.pop(domain, ())]
            case _:
                assert_never(message)
        while self._idle and (chosen := self._next_job()):
            out.append(self._start(chosen))
        return out

    def _next_job(self) -> FetchJob | None:
        # Strangers keep one worker's worth of progress, so pull requests cannot starve.
        order = (False, True) if self._strangers == 0 and len(self._running) > 0 else (True, False)
        for trusted in order:
            if not trusted and self._strangers >= self._stranger_share:
                continue
            queues = self._waiting[trusted]
            for domain in queues:
                if self._by_domain[domain] < self._domain_share:
                    queue = queues.pop(domain)
                    if len(queue) > 1:
                        queues[domain] = queue
                    return queue.popleft()
        return None

    def _start(self, job: FetchJob) -> Fetch:
        fetch = self._running[job.id] = Fetch(self._idle.pop(), job)
        self._by_domain[job.domain] += 1
        self._strangers += not job.trusted
        return fetch

    def _finish(self, fetch: Fetch) -> None:
        self._idle.append(fetch.worker)
        self._by_domain -= Counter([fetch.job.domain])
        self._strangers -= not fetch.job.trusted


class PoolActor(Actor[Routed[PoolMessage]]):
    def __init__(self, workers: Sequence[Ref[Routed[WorkerMessage]]]) -> None:
        super().__init__()
        self._workers = workers
        self._pool = Pool(len(workers))
        self._throttles: dict[int, Ref[ThrottleMessage]] = {}

    def handle(self, message: Routed[PoolMessage]) -> None:
        if isinstance(message.message, Granted):
            self._throttles[message.message.job.id] = message.throttle
        for outgoing in self._pool.handle(message.message):
            if isinstance(outgoing, Fetch):
                throttle = self._throttles.pop(outgoing.job.id)
                self._workers[outgoing.worker].tell(Routed(outgoing, throttle))
            else:
                self._throttles.pop(outgoing.job_id).tell(outgoing)
