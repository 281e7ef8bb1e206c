"""From throttles to the pool, which passes each `Fetch` on to a `FetchWorker`."""

from dataclasses import dataclass

from purgatorio.messages.base import JobId, Recipient
from purgatorio.messages.job import FetchJob
from purgatorio.messages.throttle import Abandon, ThrottleMessage


@dataclass(frozen=True, slots=True)
class Fetch:
    """The fetch has its slot, and needs a worker."""

    job: FetchJob
    throttle: Recipient[ThrottleMessage]


@dataclass(frozen=True, slots=True)
class WorkerFreed:
    domain: str
    job_id: JobId
    paused: bool
    """The host asked for a pause, so its waiting fetches must not start."""


PoolMessage = Fetch | WorkerFreed | Abandon
