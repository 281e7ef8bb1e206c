"""`purgatorio mirror`, against plain git."""

import json
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import purgatorio
from bench.git import MAIN, git, heavy_repository, large_repository, small_repositories, tip
from bench.harness import Bench, alternate, require, timed
from bench.hosts import Remote, hosted
from bench.processes import ENVIRONMENT, PURGATORIO, UNTHROTTLED, children_mib, peak_mib
from bench.report import Figure, Target, at_least, at_most, measured, ratio
from purgatorio.nostr.event import Event
from purgatorio.settings import Settings

_DEFAULTS = Settings()


@dataclass(frozen=True, slots=True)
class Run:
    seconds: float
    peak_mib: float


def many(bench: Bench) -> Iterator[Figure]:
    """Cold mirror of 1,000 small repositories on 10 hosts, throttles lifted"""
    return _many(bench, 0, at_least(1.8))


def distant(bench: Bench) -> Iterator[Figure]:
    """The same cold mirror, with each answer of a host 50 ms late"""
    return _many(bench, 0.05, at_least(1))


def _many(bench: Bench, latency: float, target: Target) -> Iterator[Figure]:
    with hosted(small_repositories(bench, bench.scaled(1000)), 10, latency) as remotes:
        sides = [partial(way, bench, remotes) for way in (_fetch_with_command, _fetch_with_git)]
        ours, plain = alternate(bench.runs(3), *sides)
    yield measured("purgatorio mirror", ours, "s")
    yield measured("a pool of git init and git fetch", plain, "s")
    yield ratio("git / purgatorio", plain, ours, target)


def again(bench: Bench) -> Iterator[Figure]:
    """A mirror of 1,000 small repositories that is run again, with none changed or 1%"""
    repositories = small_repositories(bench, bench.scaled(1000))
    data, copies = bench.scratch(), bench.scratch()
    with hosted(repositories, hosts=10) as remotes:
        # Those that will change start two commits behind.
        late = dict(enumerate(repositories[: max(1, len(remotes) // 100)]))
        behind = [
            replace(remote, tip=git(late[n][0], "rev-parse", f"{MAIN}~2")) if n in late else remote
            for n, remote in enumerate(remotes)
        ]
        events = _events(behind)
        newer = [*events, *(remotes[n].project.state(remotes[n].tip) for n in late)]
        replaced = {event.id for event in events[1 : 2 * len(late) : 2]}
        newer = [event for event in newer if event.id not in replaced]
        mirror(bench, events, data, *UNTHROTTLED)
        _fetch_with_git(bench, remotes, copies)

        def update() -> float:
            copy = shutil.copytree(data, bench.scratch(), dirs_exist_ok=True)
            return mirror(bench, newer, copy, *UNTHROTTLED).seconds

        refetch = partial(_fetch_with_git, bench, remotes, copies, threads=10)
        changed, plain = alternate(bench.runs(3), update, refetch)
    # The hosts are gone, so it succeeds only if it needs none.
    same = [mirror(bench, events, data, *UNTHROTTLED).seconds for _ in range(bench.runs(3))]
    yield measured("ten threads of git fetch", plain, "s")
    yield measured("nothing changed", same, "s")
    yield ratio("git / purgatorio", plain, same, at_least(15))
    yield measured("1% changed", changed, "s")
    yield ratio("git / purgatorio", plain, changed, at_least(12))


def large(bench: Bench) -> Iterator[Figure]:
    """One repository of 50,000 objects"""
    repository = large_repository(bench, bench.scaled(50_000))
    with hosted([(repository, tip(repository))], hosts=1) as remotes:
        ways = (_fetch_with_git, _fetch_with_command, _fetch_with_engine)
        plain, command, engine = alternate(
            bench.runs(7), *(partial(w, bench, remotes) for w in ways)
        )
    yield measured("git init and git fetch", plain, "s")
    yield measured("purgatorio mirror", command, "s")
    yield ratio("purgatorio mirror / git", command, plain, at_most(1.5))
    yield measured("a running engine", engine, "s")
    yield ratio("a running engine / git", engine, plain, at_most(1.15))


def throttled(bench: Bench) -> Iterator[Figure]:
    """180 repositories on one host, default throttle"""
    repositories = small_repositories(bench, bench.scaled(1000))[: bench.scaled(180)]
    least = 60 * ((len(repositories) - 1) // _DEFAULTS.max_per_minute)
    quiet = "--log-level=error"  # It warns of an empty file.
    start_up = min(mirror(bench, [], bench.scratch(), quiet).seconds for _ in range(3))
    with hosted(repositories, hosts=1) as remotes:
        seconds = mirror(bench, _events(remotes), bench.scratch()).seconds
    require(seconds >= least, "the throttle was exceeded")
    yield measured("the least that the limits allow", [least], "s")
    yield measured("start-up: a mirror of nothing", [start_up], "s")
    target = at_most(least * 1.02) if least else None
    yield measured("mirror, less start-up", [seconds - start_up], "s", target)


def heavy(bench: Bench) -> Iterator[Figure]:
    """Mirror of a 500 MB repository"""
    repository = heavy_repository(bench, bench.scaled(500))
    with hosted([(repository, tip(repository))], hosts=1) as remotes:
        run = mirror(bench, _events(remotes), bench.scratch(), with_git=True)
    yield measured("time", [run.seconds], "s")
    yield measured("peak memory, with git's", [run.peak_mib], "MiB", at_most(150))


def mirror(
    bench: Bench, events: Sequence[Event], data: Path, *flags: str, with_git: bool = False
) -> Run:
    """The whole command, from start to exit. Every event must be released."""
    scratch = bench.scratch()
    source, result = scratch / "events.jsonl", scratch / "result.json"
    source.write_bytes(b"\n".join(event.to_json() for event in events))
    command = [*PURGATORIO, "mirror", str(source), f"--data={data}", "--json"]
    command += ["--allow-private-hosts", "--log-level=warning", *flags]
    peak = in_git = 0.0
    with (
        result.open("wb") as output,
        timed() as watch,
        subprocess.Popen(command, env=ENVIRONMENT, stdout=output) as process,
    ):
        while process.poll() is None:
            peak = max(peak, peak_mib(process.pid))
            if with_git:  # Looking costs time.
                in_git = max(in_git, children_mib(process.pid))
            time.sleep(0.01)
    require(process.returncode == 0, f"mirror exited with status {process.returncode}")
    released = json.loads(result.read_bytes())["released"]
    require(len(released) == len(events), f"mirror released {len(released)} of {len(events)}")
    return Run(watch.seconds, peak + in_git)


def _fetch_with_command(bench: Bench, remotes: Sequence[Remote]) -> float:
    return mirror(bench, _events(remotes), bench.scratch(), *UNTHROTTLED).seconds


def _fetch_with_engine(bench: Bench, remotes: Sequence[Remote]) -> float:
    """From the first event to the last release, in an engine that is running already."""
    events = _events(remotes)
    with purgatorio.start(Settings(data=bench.scratch(), allow_private_hosts=True)) as system:
        with timed() as watch:
            for event in events:
                system.ask(purgatorio.HoldEvent(event, delay=0))  # `mirror` skips it too.
            system.ask(purgatorio.AwaitIdle())
        require(system.ask(purgatorio.CountHeld()).events == 0, "not everything was released")
    return watch.seconds


def _fetch_with_git(
    bench: Bench,
    remotes: Sequence[Remote],
    kept: Path | None = None,
    threads: int = _DEFAULTS.fetch_workers,
) -> float:
    directory = kept or bench.scratch()

    def fetch(remote: Remote) -> None:
        name = remote.project.address.identifier
        if not (directory / name).exists():
            git(directory, "init", "--quiet", "--bare", "--template=", name)
        lean = ["--quiet", "--no-tags", "--no-auto-maintenance"]
        git(directory / name, "fetch", *lean, remote.url, "+refs/heads/*:refs/heads/*")

    with timed() as watch, ThreadPoolExecutor(threads) as pool:
        list(pool.map(fetch, remotes))
    return watch.seconds


def _events(remotes: Sequence[Remote]) -> list[Event]:
    return [event for remote in remotes for event in remote.events()]
