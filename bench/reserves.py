"""What is left for an owner, under default settings, when strangers take all that they can."""

import random
import shutil
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path

from bench.crowd import Crowd
from bench.events import Project, signer
from bench.git import create, git, linear_history
from bench.harness import Bench, BenchError, alternate, timed
from bench.namespace import NO_SMALL_DISK, can_mount, small_disk
from bench.processes import own_cpu_seconds, peak_mib
from bench.report import Figure, at_least, at_most, measured, ratio
from bench.servers import Untuned
from purgatorio.nostr import kinds
from purgatorio.settings import MIB, Settings

_OWNER = Project("owned")
_DEFAULTS = Settings()
_PUSHES_AT_A_TIME = 5
_OWNERS_PUSH_BYTES = 3 * MIB


def beside_large_states(bench: Bench) -> Iterator[Figure]:
    """Unrelated keys announce the owner's identifier, and sign 20,000 absent branches each."""
    states, runs = bench.scaled(140), bench.runs(5)
    repository, (first, *commits) = linear_history(bench, 1 + runs * _PUSHES_AT_A_TIME)

    def pushes(server: Untuned, remaining: Iterator[str]) -> tuple[float, float]:
        before = own_cpu_seconds(server.process.pid)
        with timed(sync=False) as watch:
            for _ in range(_PUSHES_AT_A_TIME):
                server.advance(_OWNER, repository, next(remaining))
        spent = own_cpu_seconds(server.process.pid) - before
        return watch.seconds * 1000 / _PUSHES_AT_A_TIME, spent * 1000 / _PUSHES_AT_A_TIME

    with Untuned(bench.scratch(), 0) as calm, Untuned(bench.scratch(), 1) as hit:
        for server in (calm, hit):
            server.host(_OWNER, repository, first)
        held = Crowd(bench, hit, _OWNER).sign_large_states(states, bench.scaled(20_000))
        samples = alternate(runs, *(partial(pushes, one, iter(commits)) for one in (calm, hit)))
        before = own_cpu_seconds(hit.process.pid)
        with hit.connect() as client:
            client.offer([Project("owned", "namesake").announcement_listing(hit.domain)])
        announcing = (own_cpu_seconds(hit.process.pid) - before) * 1000
        memory = peak_mib(hit.process.pid) - peak_mib(calm.process.pid)
    yield measured(f"large states that were held, of {states}", [held], "states")
    for place, label in enumerate(("a push", "its processor time")):
        alone, beside = ([sample[place] for sample in side] for side in samples)
        yield measured(f"{label}, alone", alone, "ms")
        yield measured(f"{label}, beside the large states", beside, "ms")
        yield ratio("beside them / alone", beside, alone, at_most(3))
    yield measured("processor time of one more announcement", [announcing], "ms")
    yield measured("extra memory", [memory], "MiB", at_most(1.5 * _DEFAULTS.max_held_bytes / MIB))


def on_a_full_disk(bench: Bench) -> Iterator[Figure]:
    """Strangers push repositories and send large issues, until each kind is refused."""
    if not can_mount():
        yield Figure("a full disk", NO_SMALL_DISK)
        return
    chance = random.Random(0)
    repository, commits = _two_commits(bench, chance.randbytes(_OWNERS_PUSH_BYTES))
    disk = small_disk(bench.scratch(), _DEFAULTS.min_free_bytes + 384 * MIB)
    with disk as data, Untuned(data) as server:
        server.host(_OWNER, repository, commits[0])
        junk_bytes, strangers = 64 * MIB, (Project(f"junk-{number}") for number in count())
        while junk_bytes >= MIB:
            junk = bench.scratch()
            create(junk, [{"junk": chance.randbytes(junk_bytes)}])
            try:
                while True:
                    server.host(next(strangers), junk)
            except BenchError:
                junk_bytes //= 4
        with server.connect() as client:
            for number in count():
                tags, text = [("a", _OWNER.address.coordinate)], chance.randbytes(100_000).hex()
                if client.offer([signer(f"guest-{number}").sign(kinds.ISSUE, tags, text)]) != [""]:
                    break
        left = shutil.disk_usage(data).free - _DEFAULTS.min_free_bytes
        with timed(sync=False) as watch:
            server.advance(_OWNER, repository, commits[1])
    yield measured("a full disk: left above the floor, of 384", [left / MIB], "MiB", at_least(3))
    yield measured("the owner's push of 3 MiB then", [watch.seconds * 1000], "ms")


def with_a_full_purgatory(bench: Bench) -> Iterator[Figure]:
    """One address sends ever smaller pull requests without commits, until none is held."""
    repository, (first, second) = linear_history(bench, 2)
    flags = ["--max-held-bytes=12MiB"] if bench.quick else []
    with Untuned(bench.scratch(), flags=flags) as server:
        server.host(_OWNER, repository, first)
        held = Crowd(bench, server, _OWNER).fill_purgatory_with_large_requests()
        yield measured("a full purgatory: pull requests held", [held], "events")
        tasks = {
            "the owner's push": partial(server.advance, _OWNER, repository, second),
            "the owner's new repository": partial(
                server.host, Project("another", "owned"), repository
            ),
            "a new key's first repository": partial(server.host, Project("first"), repository),
        }
        for label, task in tasks.items():
            with timed(sync=False) as watch:
                task()
            yield measured(f"{label} then", [watch.seconds * 1000], "ms")


def _two_commits(bench: Bench, added: bytes) -> tuple[Path, list[str]]:
    repository = bench.scratch()
    create(repository, [{"README": b"A project"}, {"data": added}])
    return repository, git(repository, "rev-list", "--reverse", "HEAD").split()
