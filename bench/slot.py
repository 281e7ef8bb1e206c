"""How soon a freed fetch slot is used again."""

import threading
import time
from collections.abc import Iterator
from itertools import pairwise

import purgatorio
from bench.git import small_repositories
from bench.harness import Bench, require
from bench.hosts import hosted
from bench.processes import UNLIMITED
from bench.report import Figure, at_most, measured, percentile
from purgatorio.git.fetch.fetcher import HttpFetcher

_PATIENCE_SECONDS = 300


def slot(bench: Bench) -> Iterator[Figure]:
    """From a freed fetch slot to the next fetch, with 1,000 identifiers queued"""
    settings = purgatorio.Settings(
        data=bench.scratch(), allow_private_hosts=True, max_concurrent=1, max_per_minute=UNLIMITED
    )
    fetcher = _TimedFetcher(settings)
    with (
        hosted(small_repositories(bench, bench.scaled(1000)), hosts=1) as remotes,
        purgatorio.start(settings, fetcher=fetcher) as system,
    ):
        queued = system.subscribe(purgatorio.FetchQueued)
        for event in (event for remote in remotes for event in remote.events()):
            system.tell(purgatorio.SubmitEvent(event, purgatorio.Origin.FILE))
        waiting: set[str] = set()
        while len(waiting) < len(remotes) - 1:
            waiting.add(queued.get(_PATIENCE_SECONDS).identifier)
        fetcher.may_begin.set()
        system.ask(purgatorio.AwaitIdle(), _PATIENCE_SECONDS)
        require(system.ask(purgatorio.CountHeld()).events == 0, "not everything was released")
    gaps = [(began - ended) * 1000 for (_, ended), (began, _) in pairwise(fetcher.spans)]
    yield measured("median", [percentile(gaps, 50)], "ms")
    yield measured("99th percentile", [percentile(gaps, 99)], "ms", at_most(10))


class _TimedFetcher:
    """The real fetcher, held back until the queue is full. Only one fetch may run at a time."""

    def __init__(self, settings: purgatorio.Settings) -> None:
        self.may_begin = threading.Event()
        self.spans: list[tuple[float, float]] = []
        self._fetcher = HttpFetcher(settings)

    def fetch(
        self, request: purgatorio.FetchRequest, transfer: purgatorio.Transfer
    ) -> purgatorio.FetchOutcome:
        began = time.perf_counter()
        self.may_begin.wait(_PATIENCE_SECONDS)
        outcome = self._fetcher.fetch(request, transfer)
        self.spans.append((began, time.perf_counter()))
        return outcome
