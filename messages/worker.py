"""To a `FetchWorker`."""

from dataclasses import dataclass

from purgatorio.messages.job import FetchJob


@dataclass(frozen=True, slots=True)
class Fetch:
    worker: int
    job: FetchJob


WorkerMessage = Fetch
