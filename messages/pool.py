"""To the fetch pool, from throttles."""

from dataclasses import dataclass

from purgatorio.messages.job import FetchJob


@dataclass(frozen=True, slots=True)
class Granted:
    """The fetch has its slot, and needs a worker."""

    job: FetchJob


@dataclass(frozen=True, slots=True)
class WorkerFreed:
    domain: str
    job_id: int
    paused: bool
    """The host asked for a pause, so its waiting fetches must not start."""


PoolMessage = Granted | WorkerFreed
