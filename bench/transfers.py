"""Cloning from a server and pushing to it."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path

from bench.events import Project
from bench.git import (
    git,
    heavy_repository,
    large_repository,
    linear_history,
    small_repositories,
    tip,
)
from bench.harness import Bench, alternate, require, timed
from bench.processes import children_mib, peak_mib
from bench.report import Figure, against_rival, at_most, measured
from bench.servers import Ours, Server, running
from purgatorio.nostr import kinds


def clone(bench: Bench) -> Iterator[Figure]:
    """Clone of a repository that was pushed before"""
    objects = bench.scaled(50_000)
    cases = {
        "three commits": (small_repositories(bench, 1)[0][0], 31, 1.0),
        f"{objects:,} objects": (large_repository(bench, objects), 7, 0.8),
    }
    with running(bench) as servers:
        for number, (label, (repository, runs, bound)) in enumerate(cases.items()):
            project = Project(f"cloned-{number}")
            for server in servers:
                server.host(project, repository)
                server.await_quiet()
            sides = [partial(_clone, bench, server, project, repository) for server in servers]
            yield from against_rival(
                label, alternate(bench.runs(runs), *sides), "ms", at_most(bound)
            )


def push(bench: Bench) -> Iterator[Figure]:
    """A state and a push of one commit, until the state is served"""
    project = Project("pushed")
    repository, commits = linear_history(bench, 1 + bench.runs(40))

    def push_next(server: Server, remaining: Iterator[str]) -> float:
        commit = next(remaining)
        state = project.state(commit)
        with server.connect() as author, server.connect() as reader:
            reader.subscribe({"kinds": [kinds.STATE]})
            with timed() as watch:
                author.publish([state])
                server.push(project, repository, commit)
                reader.await_event(state)
        return watch.seconds * 1000

    with running(bench) as servers:
        for server in servers:
            server.host(project, repository, commits[0])
            server.await_quiet()
        sides = [partial(push_next, server, iter(commits[1:])) for server in servers]
        samples = alternate(len(commits) - 1, *sides)
    yield from against_rival("until served", samples, "ms", at_most(1))


def heavy(bench: Bench) -> Iterator[Figure]:
    """Push and clone of 500 MB, while a client queries the relay"""
    project, repository = Project("heavy"), heavy_repository(bench, bench.scaled(500))

    def transfer(server: Server) -> list[Figure]:
        with timed() as watch:
            server.host(project, repository)
        cloned = _clone(bench, server, project, repository) / 1000
        return [measured("push", [watch.seconds], "s"), measured("clone", [cloned], "s")]

    with Ours(bench.scratch()) as server, server.connect() as client, ThreadPoolExecutor() as pool:
        job, answers, in_git = pool.submit(transfer, server), [], 0.0
        while not wait([job], 0.05).done:
            started = time.perf_counter()
            client.subscribe({"kinds": [kinds.ISSUE]})
            answers.append((time.perf_counter() - started) * 1000)
            in_git = max(in_git, children_mib(server.process.pid))
        yield from job.result()
        yield measured("a query meanwhile", answers, "ms")
        peak = peak_mib(server.process.pid) + in_git
        yield measured("peak memory, with git's", [peak], "MiB", at_most(200))


def _clone(bench: Bench, server: Server, project: Project, original: Path) -> float:
    """Milliseconds."""
    target = bench.scratch()
    with timed() as watch:
        git(target, "clone", "--quiet", "--bare", "--template=", project.url_at(server.domain), ".")
    require(tip(target) == tip(original), f"{server.name} served the wrong commit")
    return watch.seconds * 1000
