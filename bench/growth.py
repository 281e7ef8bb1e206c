"""The same work beside little and beside much that is stored."""

import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count, cycle, islice
from pathlib import Path

from bench.events import AUTHORS, Project, erasure, withdrawn_state
from bench.git import git, linear_history
from bench.harness import Bench, alternate, require
from bench.processes import UNLIMITED, cpu_seconds, own_cpu_seconds, peak_mib
from bench.report import Figure, at_most, measured, ratio
from bench.servers import Ours
from bench.stores import Store, filling
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event

Fill = Callable[[Store, int], None]
"""Stores this many events."""

_BATCH = 10
_AFTERMATH_SECONDS = 0.1
_YEAR = 365 * 86_400
_BURST, _MATCHES = 600, 5


def stored(bench: Bench) -> Iterator[Figure]:
    """Restart with 200,000 served pull requests, or withdrawn states, against 20,000"""
    sizes = bench.scaled(20_000), bench.scaled(200_000)
    projects = [Project(f"stored-{number}") for number in range(bench.scaled(100))]
    repository, commits = linear_history(bench, 20)

    def pull_requests(store: Store, size: int) -> None:
        for project in projects:
            store.host(project, repository, _requests(project, commits, size // len(projects)))

    def states(store: Store, size: int) -> None:
        for project in projects:
            store.host(project, repository)
        left = size - len(projects)
        store.serve_withdrawn(withdrawn_state(f"gone-{n}", commits[0]) for n in range(left))

    def restart(server: Ours, kind: int, size: int) -> tuple[float, float]:
        with server, server.connect() as client:
            server.await_quiet()
            memory = peak_mib(server.process.pid)
            served = size if kind == kinds.PULL_REQUEST else len(projects)
            require(client.count({"kinds": [kind]}) >= served, "not every event is served")
        return server.ready_seconds, memory

    for kind, fill in ((kinds.PULL_REQUEST, pull_requests), (kinds.STATE, states)):
        noun, sides = fill.__name__.replace("_", " "), []
        for number, size in enumerate(sizes):
            name = f"{fill.__name__}-{len(projects)}-{size}"
            original = bench.cached(name, partial(_fill, fill, size, number))
            data = shutil.copytree(original, bench.scratch(), dirs_exist_ok=True)
            with Ours(data, number) as server:  # This start migrates, and is not timed.
                sides.append(partial(restart, server, kind, size))
        samples = alternate(bench.runs(5), *sides)
        for place, (label, unit) in enumerate((("until it answers", "s"), ("peak memory", "MiB"))):
            both = [[sample[place] for sample in side] for side in samples]
            yield from _compared(f"{label}, {{:,}} {noun}", sizes, both, unit, 1.3)


def crowded_hold(bench: Bench) -> Iterator[Figure]:
    """One more held pull request, beside 5,000 in its repository against 10"""
    sizes = 10, bench.scaled(5000)
    project, (repository, _) = Project("crowded"), linear_history(bench, 1)
    absent = (f"{number:040x}" for number in count(1))

    def fill(store: Store, size: int) -> None:
        store.host(project, repository)
        store.hold(_requests(project, list(islice(absent, size)), size))

    def hold_more(server: Ours) -> float:
        requests = [project.pull_request(AUTHORS[0], oid) for oid in islice(absent, _BATCH)]
        with server.connect() as client:
            with _spending(server, own_cpu_seconds) as spent:
                answers = client.publish(requests)
            require(all(a.startswith("purgatory:") for a in answers), f"not held: {answers}")
            client.publish([erasure(AUTHORS[0], requests)])
        return spent[0] / _BATCH

    with _side_by_side(bench, fill, sizes) as servers:
        samples = alternate(bench.runs(15), *(partial(hold_more, s) for s in servers))
    yield from _compared("processor time, {:,} held", sizes, samples, "ms", 1.5)


def crowded_push(bench: Bench) -> Iterator[Figure]:
    """A small push, beside 5,000 served pull requests against none"""
    sizes, runs = (0, bench.scaled(5000)), bench.runs(7)
    project = Project("crowded")
    before, old = linear_history(bench, sizes[1])
    repository, commits = linear_history(bench, len(old) + runs * _BATCH)

    def fill(store: Store, size: int) -> None:
        store.host(project, before, _requests(project, old, size))

    def push_more(server: Ours, remaining: Iterator[str]) -> float:
        with server.connect() as client, _spending(server, cpu_seconds) as spent:
            for commit in islice(remaining, _BATCH):
                client.publish([project.state(commit)])
                server.push(project, repository, commit)
        return spent[0] / _BATCH

    with _side_by_side(bench, fill, sizes) as servers:
        sides = (partial(push_more, server, iter(commits[len(old) :])) for server in servers)
        samples = alternate(runs, *sides)
        for server, size in zip(servers, sizes, strict=True):
            refs = git(repository, "ls-remote", "--refs", project.url_at(server.domain)).split()
            require(refs[0] == commits[-1] and len(refs) == 2 * (1 + size), "the refs are wrong")
    yield from _compared("processor time, {:,} pull requests", sizes, samples, "ms", 1.5)


def selective(bench: Bench) -> Iterator[Figure]:
    """A filter with one selective condition, over 40,000 issues against 2,000"""
    sizes, burst = (bench.scaled(2000), bench.scaled(40_000)), bench.scaled(_BURST)
    rare, common = Project("rare"), Project("common")
    repository, _ = linear_history(bench, 1)
    now = int(time.time())
    wanted = {"kinds": [kinds.ISSUE], "#p": [common.owner.pubkey], "#a": [rare.address.coordinate]}

    def issue(number: int, size: int) -> Event:
        about = rare if number < burst else common
        told = rare if _MATCHES <= number < burst else common
        age = number % 60 if number < burst else number * _YEAR // size
        tags = [("a", about.address.coordinate), ("p", told.owner.pubkey)]
        return AUTHORS[number % len(AUTHORS)].sign(kinds.ISSUE, tags, str(number), now - age)

    def fill(store: Store, size: int) -> None:
        store.host(rare, repository)
        store.host(common, repository)
        store.serve(issue(number, size) for number in range(size))

    def ask(server: Ours) -> float:
        with server.connect() as client, _spending(server, own_cpu_seconds) as spent:
            for _ in range(_BATCH):
                require(len(client.subscribe(wanted)) == _MATCHES, "the answer is wrong")
        return spent[0] / _BATCH

    with _side_by_side(bench, fill, sizes) as servers:
        samples = alternate(bench.runs(15), *(partial(ask, server) for server in servers))
    yield from _compared("processor time, {:,} issues", sizes, samples, "ms", 1.5)


def _requests(project: Project, commits: Sequence[str], size: int) -> list[Event]:
    proposals = islice(zip(cycle(AUTHORS), cycle(commits)), size)
    return [project.pull_request(author, commit) for author, commit in proposals]


def _fill(fill: Fill, size: int, number: int, data: Path) -> None:
    with filling(data, Ours(data, number).domain) as store:
        fill(store, size)


@contextmanager
def _side_by_side(bench: Bench, fill: Fill, sizes: Sequence[int]) -> Iterator[list[Ours]]:
    """A server at rest for each size. None repacks, which costs by the history, not the events."""
    with ExitStack() as stack:
        servers = []
        for number, size in enumerate(sizes):
            _fill(fill, size, number, data := bench.scratch())
            flags = [f"--max-packs={UNLIMITED}"]
            servers.append(stack.enter_context(Ours(data, number, flags=flags)))
        for server in servers:
            server.await_quiet()
        yield servers


@contextmanager
def _spending(server: Ours, seconds_of: Callable[[int], float]) -> Iterator[list[float]]:
    """The list gets the server's milliseconds, with what it does just after answering."""
    spent: list[float] = []
    time.sleep(_AFTERMATH_SECONDS)
    before = seconds_of(server.process.pid)
    yield spent
    time.sleep(_AFTERMATH_SECONDS)
    spent.append((seconds_of(server.process.pid) - before) * 1000)


def _compared(
    label: str, sizes: Sequence[int], samples: Sequence[Sequence[float]], unit: str, bound: float
) -> Iterator[Figure]:
    for size, taken in zip(sizes, samples, strict=True):
        yield measured(label.format(size), taken, unit)
    yield ratio("more / fewer", samples[1], samples[0], at_most(bound))
