"""From throttles to the pool, which passes each `Fetch` on to a `FetchWorker`."""

from msgspec import Struct

from purgatorio.messages.base import JobId, Recipient
from purgatorio.messages.throttle import Abandon, FetchJob, ThrottleMessage


class Fetch(Struct, frozen=True):
    """The fetch has its slot, and needs a worker."""

    job: FetchJob
    throttle: Recipient[ThrottleMessage]


class WorkerFreed(Struct, frozen=True):
    domain: str
    job_id: JobId
    paused: bool
    """The host asked for a pause, so its waiting fetches must not start."""


PoolMessage = Fetch | WorkerFreed | Abandon
