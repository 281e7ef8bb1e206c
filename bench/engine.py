"""The actor system as a library."""

import multiprocessing
import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import islice, pairwise

import purgatorio
from bench.events import Project
from bench.git import small_repositories
from bench.harness import Bench, require
from bench.hosts import hosted
from bench.processes import UNLIMITED, peak_mib
from bench.report import Figure, at_most, measured, percentile, ratio
from grasp.fetch.fetcher import HttpFetcher

_PATIENCE_SECONDS = 300
_IDLE_SECONDS = 3
_IN_FLIGHT = 256
_GROUP = 5
_PROBES = 200
_MESSAGES_PER_PROBE = 5
_LATER = 1500.0
"""A hunt delay that outlasts the benchmark."""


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


def held(bench: Bench) -> Iterator[Figure]:
    """100,000 held events against 10,000"""
    for measure in (_hold_apart, _hold_in_groups):
        # In a new process, so that memory and processor time are the engine's alone.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            yield from process.submit(measure, bench).result()


def _hold_apart(bench: Bench) -> list[Figure]:
    """Each state has an author and an identifier of its own, which costs the most memory."""
    few, many = bench.scaled(10_000), bench.scaled(100_000)
    with _roomy_engine(bench) as system:
        costs = []
        for size in (few, many):
            _hold(system, map(_state, range(system.ask(purgatorio.CountHeld()).events, size)))
            costs.append([_microseconds_per_message(system) for _ in range(bench.runs(5))])
        time.sleep(1)  # The last writes end.
        before = time.process_time()
        time.sleep(_IDLE_SECONDS)
        idle = (time.process_time() - before) * 1000 / _IDLE_SECONDS
        return [
            measured(f"processor time per message, {few:,} held", costs[0], "µs"),
            measured(f"processor time per message, {many:,} held", costs[1], "µs"),
            ratio("more / fewer", costs[1], costs[0], at_most(1.5)),
            measured("processor time while idle", [idle], "ms/s", at_most(0.1)),
            _memory("an identifier each"),
        ]


def _hold_in_groups(bench: Bench) -> list[Figure]:
    count = bench.scaled(100_000)
    projects = [Project(f"held-{number}") for number in range(count // _GROUP)]
    with _roomy_engine(bench) as system:
        _hold(system, (projects[n % len(projects)].state(_oid(n)) for n in range(count)))
        require(system.ask(purgatorio.CountHeld()).events == count, "not every state was held")
        return [_memory(f"{_GROUP} to an identifier")]


def _roomy_engine(bench: Bench) -> purgatorio.System:
    return purgatorio.start(purgatorio.Settings(data=bench.scratch(), max_held_events=UNLIMITED))


def _hold(system: purgatorio.System, states: Iterator[purgatorio.Event]) -> None:
    while batch := list(islice(states, _IN_FLIGHT)):
        answers = [system.ask_later(purgatorio.HoldEvent(state, _LATER)) for state in batch]
        for answer in answers:
            require(answer.result(_PATIENCE_SECONDS).accepted, "a state was refused")


def _memory(shape: str) -> Figure:
    return measured(f"peak memory, {shape}", [peak_mib(os.getpid())], "MiB", at_most(400))


def _microseconds_per_message(system: purgatorio.System) -> float:
    first = system.ask(purgatorio.CountHeld()).events
    states = [_state(first + number) for number in range(_PROBES)]
    before = time.process_time()
    for state in states:
        identifier = state.values("d")[0]
        system.ask(purgatorio.HoldEvent(state, _LATER))
        system.ask(purgatorio.EnqueueSync(identifier, _LATER - 1))
        require(system.ask(purgatorio.HasPendingEvents(identifier)), "a state was not held")
        system.ask(purgatorio.Explain(state.id))
        system.ask(purgatorio.CountHeld())
    return (time.process_time() - before) * 1e6 / (_PROBES * _MESSAGES_PER_PROBE)


def _state(number: int) -> purgatorio.Event:
    return Project(f"held-{number}").state(_oid(number))


def _oid(number: int) -> str:
    return f"{number + 1:040x}"
