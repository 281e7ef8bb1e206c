"""Writing events to a relay, and reading them back."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from bench.client import frame
from bench.events import AUTHORS, Project
from bench.git import small_repositories
from bench.harness import Bench, alternate, require, timed
from bench.report import Figure, against_rival, at_least, at_most, measured, ratio
from bench.servers import Ours, Server, contenders, running
from bench.stores import filling
from purgatorio.nostr.event import Event

_CONNECTIONS = 20
_EVENTS_PER_CONNECTION = 50  # The rival's allowance is fixed at 60 a minute.
WAVE = _CONNECTIONS * _EVENTS_PER_CONNECTION
_LIMIT = 500

PROJECTS = [Project(f"discussed-{number}") for number in range(100)]


def ingest(bench: Bench) -> Iterator[Figure]:
    """Durable event ingest over 20 connections"""
    projects, waves = PROJECTS[: bench.scaled(100)], bench.scaled(5)

    def events_per_second(server: Server) -> float:
        seconds = sum(send_wave(server, issues(projects, WAVE)) for _ in range(waves))
        return waves * WAVE / seconds

    with running(bench) as servers:
        for server in servers:
            host(bench, server, projects)
            server.await_quiet()
        samples = alternate(bench.runs(5), *(partial(events_per_second, s) for s in servers))
    yield from against_rival("acknowledged", samples, "/s", at_least(3))


def query(bench: Bench) -> Iterator[Figure]:
    """The newest 500 events that tag one repository"""
    projects = PROJECTS[: bench.scaled(100)]
    few, many = bench.scaled(100_000), bench.scaled(1_000_000)
    # The rival has the smaller store alone, because it takes events ever more slowly as it fills.
    servers: list[Server] = [Ours(_store(bench, Ours, projects, many, 1), 1)]
    servers += [kind(_store(bench, kind, projects, few, 0)) for kind in contenders(bench)]
    with ExitStack() as stack:
        for server in servers:
            stack.enter_context(server).await_quiet()
            _query_all(server, projects)  # To warm its caches.
        sides = (partial(_query_all, server, projects) for server in servers)
        larger, *smaller = alternate(bench.runs(7), *sides)
    yield from against_rival(f"{few:,} stored", smaller, "ms", at_most(1))
    yield measured(f"{many:,} stored, purgatorio", larger, "ms")
    yield ratio(f"that / purgatorio with {few:,}", larger, smaller[0], at_most(1.5))
    if bench.with_rival:
        yield ratio(f"that / ngit-grasp with {few:,}", larger, smaller[1], at_most(1))


def _query_all(server: Server, projects: Sequence[Project]) -> float:
    """The mean milliseconds from request to the end of stored events."""
    with server.connect() as client:
        started = time.perf_counter()
        for project in projects:
            found = client.subscribe({"#a": [project.address.coordinate], "limit": _LIMIT})
            require(len(found) == _LIMIT, f"{server.name} returned {len(found)} events")
        return (time.perf_counter() - started) * 1000 / len(projects)


def send_wave(server: Server, events: Sequence[Event]) -> float:
    """Seconds until all are acknowledged, sent without waiting over fresh connections."""
    frames = [frame("EVENT", event) for event in events]
    with ExitStack() as connected:
        clients = [connected.enter_context(server.connect()) for _ in range(_CONNECTIONS)]
        with timed(sync=False) as watch:
            for number, client in enumerate(clients):
                client.send(b"".join(frames[number::_CONNECTIONS]))
            for number, client in enumerate(clients):
                for _ in frames[number::_CONNECTIONS]:
                    client.await_acceptance()
    return watch.seconds


def issues(projects: Sequence[Project], count: int) -> list[Event]:
    return [projects[n % len(projects)].issue(AUTHORS[n % len(AUTHORS)]) for n in range(count)]


def host(bench: Bench, server: Server, projects: Sequence[Project]) -> None:
    repository, _ = small_repositories(bench, 1)[0]
    for project in projects:
        server.host(project, repository)


def _store(
    bench: Bench, kind: type[Server], projects: Sequence[Project], size: int, number: int
) -> Path:
    """A data directory with `size` issues, spread evenly over the projects and over time."""

    def send(data: Path) -> None:
        with kind(data, number) as server:
            host(bench, server, projects)
            for _ in range(size // WAVE):
                send_wave(server, issues(projects, WAVE))

    def write(data: Path) -> None:
        repository, _ = small_repositories(bench, 1)[0]
        with filling(data, kind(data, number).domain) as store:
            for project in projects:
                store.host(project, repository)
            for _ in range(size // WAVE):
                store.serve(issues(projects, WAVE))

    name = f"store-{kind.name}-{number}-{len(projects)}-{size}"
    return bench.cached(name, write if kind is Ours else send)
