"""What strangers cost an owner."""

import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import islice
from pathlib import Path
from threading import Event

from bench import reserves
from bench.crowd import Crowd
from bench.events import Project
from bench.git import MAIN, create, git, source_history
from bench.harness import Bench, alternate, require, timed
from bench.processes import UNLIMITED, cpu_seconds, own_cpu_seconds
from bench.report import Figure, at_most, measured, percentile, ratio
from bench.servers import Ours
from purgatorio.settings import MIB

_OWNER = Project("owned")
_FLAGS = [f"--events-per-minute={UNLIMITED}", "--max-repo-bytes=12MiB", "--max-held-bytes=4MiB"]
_BATCH = 10
_PAUSE_SECONDS = 0.2
"""Between a stranger's acts: the default rate of events."""


def followers(bench: Bench) -> Iterator[Figure]:
    """18 pushes to a repository of 8 MiB, alone and with 20 keys that try to follow it"""
    repository, commits = _history(bench, 18)

    def push_all(followed: bool) -> tuple[float, float]:
        with Ours(bench.scratch(), flags=_FLAGS) as server:
            server.host(_OWNER, repository, commits[0])
            if followed:
                Crowd(bench, server, _OWNER).follow()
            server.await_quiet()
            before = cpu_seconds(server.process.pid)
            for commit in commits[1:]:
                server.advance(_OWNER, repository, commit)
            server.await_quiet()
            spent = (cpu_seconds(server.process.pid) - before) * 1000 / len(commits[1:])
        files = {
            (stat := path.stat()).st_ino: stat.st_size for path in server.data.glob("git/**/*")
        }
        return spent, sum(files.values()) / MIB

    samples = alternate(bench.runs(3), partial(push_all, False), partial(push_all, True))
    for place, (label, unit, bound) in enumerate((("processor time", "ms", 3), ("disk", "MiB", 2))):
        alone, followed = ([sample[place] for sample in side] for side in samples)
        yield measured(f"{label}, alone", alone, unit)
        yield measured(f"{label}, followed", followed, unit)
        yield ratio("followed / alone", followed, alone, at_most(bound))


def siblings(bench: Bench) -> Iterator[Figure]:
    """One more state among 100 siblings that name each other, and hold 8 states each"""
    samples = []
    with Ours(bench.scratch(), flags=_FLAGS) as server:
        crowd = Crowd(bench, server, _OWNER)
        crowd.form_ring()
        for _ in range(bench.runs(15)):
            before = own_cpu_seconds(server.process.pid)
            require(crowd.send_ring_state().startswith("purgatory:"), "the state was not held")
            time.sleep(_PAUSE_SECONDS)
            samples.append((own_cpu_seconds(server.process.pid) - before) * 1000)
    yield measured("processor time", samples, "ms", at_most(100))


def abuse(bench: Bench) -> Iterator[Figure]:
    """An owner's work beside every kind of abuse at once, and when strangers have taken all room"""
    yield from _beside_a_crowd(bench)
    yield from reserves.beside_large_states(bench)
    yield from reserves.on_a_full_disk(bench)
    yield from reserves.with_a_full_purgatory(bench)


def _beside_a_crowd(bench: Bench) -> Iterator[Figure]:
    runs = bench.runs(6)
    repository, commits = _history(bench, runs * _BATCH)

    def work(server: Ours, remaining: Iterator[str], crowd: Crowd | None) -> list[list[float]]:
        pushes, clones = [], []
        with _besieged(crowd) if crowd else nullcontext():
            for commit in islice(remaining, _BATCH):
                with timed(sync=False) as watch:
                    server.advance(_OWNER, repository, commit)
                pushes.append(watch.seconds * 1000)
                target = bench.scratch()
                with timed(sync=False) as watch:
                    git(target, "clone", "-q", "--bare", _OWNER.url_at(server.domain), ".")
                clones.append(watch.seconds * 1000)
                require(git(target, "rev-parse", MAIN) == commit, "the clone is behind")
        return [pushes, clones]

    with (
        Ours(bench.scratch(), 0, flags=_FLAGS) as calm,
        Ours(bench.scratch(), 1, flags=_FLAGS) as hit,
    ):
        for server in (calm, hit):
            server.host(_OWNER, repository, commits[0])
        crowd = Crowd(bench, hit, _OWNER)
        crowd.follow()
        crowd.squat()
        crowd.form_ring()
        crowd.fill_quota(11 * MIB)
        crowd.fill_purgatory()
        sides = (
            partial(work, calm, iter(commits[1:]), None),
            partial(work, hit, iter(commits[1:]), crowd),
        )
        samples = alternate(runs, *sides)
    for place, label in enumerate(("push", "clone")):
        alone, beside = (
            [percentile([t for run in side for t in run[place]], 95)] for side in samples
        )
        yield measured(f"{label}, 95th percentile, alone", alone, "ms")
        yield measured(f"{label}, 95th percentile, beside the crowd", beside, "ms")
        yield ratio("beside the crowd / alone", beside, alone, at_most(3))


@contextmanager
def _besieged(crowd: Crowd) -> Iterator[None]:
    def keep_on() -> None:
        while not over.wait(_PAUSE_SECONDS):
            crowd.send_ring_state()
            crowd.push_bomb()

    over = Event()
    with ThreadPoolExecutor() as pool:
        with crowd.silent_pushes():
            job = pool.submit(keep_on)
            try:
                yield
            finally:
                over.set()
        job.result()


def _history(bench: Bench, pushes: int) -> tuple[Path, list[str]]:
    """A first commit of 8 MiB, and a small one for each push."""
    repository = bench.scratch()
    first = {"data": random.Random(0).randbytes(8 * MIB)}
    create(repository, [first, *source_history(pushes, seed=0)])
    return repository, git(repository, "rev-list", "--reverse", MAIN).split()
