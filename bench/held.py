"""What held events cost: processor time for each message, and memory."""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count, islice
from multiprocessing.connection import Connection

import purgatorio
from bench.events import Project
from bench.harness import Bench, BenchError, alternate, require
from bench.processes import UNLIMITED, peak_mib
from bench.report import Figure, at_most, measured, ratio
from purgatorio import Event, System
from purgatorio.messages.requests import SkipDelays

Stream = Callable[[int], Iterator[Event]]
"""Endless events, for the identifiers from this number on."""
Measure = Callable[[System], float]

_PATIENCE_SECONDS = 300
_MOST_MIB = 250
_IDLE_SECONDS = 3
_IN_FLIGHT = 256
_PROBES = 200
_MESSAGES_PER_PROBE = 5
_LATER = 36_000.0
"""A hunt delay that outlasts the benchmark."""


def held(bench: Bench) -> Iterator[Figure]:
    """100,000 held events against 10,000"""
    few, many = bench.scaled(10_000), bench.scaled(100_000)
    with _engine(bench, _new_repositories, many) as large:
        memory = large(_peak_mib)
        with _engine(bench, _new_repositories, few) as small:
            sides = (partial(engine, _microseconds_per_message) for engine in (small, large))
            fewer, more = alternate(bench.runs(7), *sides)
        idle = large(_idle_milliseconds_per_second)
        hunted = large(_peak_mib_after_hunts)
    yield measured(f"processor time per message, {few:,} held", fewer, "µs")
    yield measured(f"processor time per message, {many:,} held", more, "µs")
    yield ratio("more / fewer", more, fewer, at_most(1.5))
    yield measured("processor time while idle", [idle], "ms/s", at_most(0.1))
    yield measured("peak memory, announcements with states", [memory], "MiB", at_most(_MOST_MIB))
    yield measured("peak memory, each of those hunted", [hunted], "MiB", at_most(_MOST_MIB))
    with _engine(bench, _lone_states, many) as large:
        memory = large(_peak_mib)
    yield measured("peak memory, an identifier each", [memory], "MiB", at_most(_MOST_MIB))


@contextmanager
def _engine(bench: Bench, stream: Stream, size: int) -> Iterator[Callable[[Measure], float]]:
    """In a process of its own, so that memory and processor time are the engine's alone."""
    context = multiprocessing.get_context("spawn")
    here, there = context.Pipe()
    process = context.Process(target=_hold_and_serve, args=(bench, stream, size, there))
    process.start()
    there.close()

    def take(measure: Measure) -> float:
        try:
            here.send(measure)
            return float(here.recv())
        except (EOFError, ConnectionError):
            raise BenchError("the engine's process failed") from None

    try:
        take(_peak_mib)  # Answered once it is full.
        yield take
    finally:
        process.kill()
        process.join()


def _hold_and_serve(bench: Bench, stream: Stream, size: int, parent: Connection) -> None:
    settings = purgatorio.Settings(
        data=bench.scratch(),
        hold_seconds=2 * _LATER,
        max_held_events=UNLIMITED,
        max_per_minute=UNLIMITED,
    )
    with purgatorio.start(settings, fetcher=_EmptyHanded()) as system:
        # Parsed afresh, since events from a peer share none of their strings.
        events = (Event.from_json(event.to_json()) for event in islice(stream(0), size))
        while batch := list(islice(events, _IN_FLIGHT)):
            answers = [system.ask_later(purgatorio.HoldEvent(event, _LATER)) for event in batch]
            for answer in answers:
                answer.result(_PATIENCE_SECONDS)
        require(system.ask(purgatorio.CountHeld()).events == size, "not every event was held")
        while True:
            parent.send(parent.recv()(system))


class _EmptyHanded:
    def fetch(
        self, request: purgatorio.FetchRequest, transfer: purgatorio.Transfer
    ) -> purgatorio.FetchOutcome:
        return purgatorio.FetchOutcome()


def _new_repositories(first: int) -> Iterator[Event]:
    for number in count(first):
        project = Project(f"held-{number}")
        yield project.announcement_listing("127.0.0.2:1")
        yield project.state(f"{number + 1:040x}")


def _lone_states(first: int) -> Iterator[Event]:
    return (Project(f"held-{number}").state(f"{number + 1:040x}") for number in count(first))


def _peak_mib(_: System) -> float:
    return peak_mib(os.getpid())


def _peak_mib_after_hunts(system: System) -> float:
    """All fall due at once, as after a restart, and each is hunted in vain."""
    queued, hunted = system.ask(purgatorio.GetQueueSize()), set[str]()
    # So many retries leave no idle moment to wait for.
    with system.subscribe(purgatorio.HuntEnded) as ends:
        system.ask(SkipDelays(), None)
        while len(hunted) < queued:
            hunted.add(ends.get(_PATIENCE_SECONDS).identifier)
    return _peak_mib(system)


def _idle_milliseconds_per_second(_: System) -> float:
    before = time.process_time()
    time.sleep(_IDLE_SECONDS)
    return (time.process_time() - before) * 1000 / _IDLE_SECONDS


def _microseconds_per_message(system: System) -> float:
    states = list(islice(_lone_states(system.ask(purgatorio.CountHeld()).events), _PROBES))
    before = time.process_time()
    for state in states:
        identifier = state.values("d")[0]
        system.ask(purgatorio.HoldEvent(state, _LATER))
        system.ask(purgatorio.EnqueueSync(identifier, _LATER - 1))
        require(system.ask(purgatorio.HasPendingEvents(identifier)), "a state was not held")
        system.ask(purgatorio.Explain(state.id))
        system.ask(purgatorio.CountHeld())
    return (time.process_time() - before) * 1e6 / (_PROBES * _MESSAGES_PER_PROBE)
