"""Banning and purging much, beside somebody's work."""

import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from bench.events import Project, signer
from bench.git import linear_history
from bench.harness import Bench, require, timed
from bench.namespace import NO_SMALL_DISK, can_mount, small_disk
from bench.processes import ENVIRONMENT, PURGATORIO, forget_peak, own_cpu_seconds, peak_mib
from bench.report import Figure, at_most, measured
from bench.servers import Untuned
from bench.stores import filling
from purgatorio.nostr import kinds
from purgatorio.settings import MIB, Settings

_SPAMMED, _UNRELATED, _SPAMMER = Project("spammed"), Project("unrelated"), signer("spammer")
_SPAM = {"authors": [_SPAMMER.pubkey], "kinds": [kinds.ISSUE]}
_MOST_PUSHES = 1000


def takedowns(bench: Bench) -> Iterator[Figure]:
    """A ban and a purge of 20,000 events, beside pushes and on a disk at its floor"""
    size = bench.scaled(20_000)
    first, _ = linear_history(bench, 1)

    def fill(data: Path) -> None:
        with filling(data, Untuned(data).domain) as store:
            store.host(_SPAMMED, first)
            store.host(_UNRELATED, first)
            store.serve(_SPAMMED.issue(_SPAMMER) for _ in range(size))
        with Untuned(data) as server:  # This start migrates.
            server.await_quiet()

    original = bench.cached(f"spam-{size}", fill)
    repository, (_, *commits) = linear_history(bench, bench.scaled(_MOST_PUSHES))
    remaining = iter(commits)
    with Untuned(shutil.copytree(original, bench.scratch(), dirs_exist_ok=True)) as server:
        server.advance(_UNRELATED, repository, next(remaining))
        yield from _ban_alone(server, size, "ban")
        for command in (["unban"], ["ban"], ["purge", "--yes"]):
            before, pushes = forget_peak(server.process.pid), []
            with _start(server, *command) as process:
                for commit in remaining:
                    with timed(sync=False) as watch:
                        server.advance(_UNRELATED, repository, commit)
                    pushes.append(watch.seconds)
                    if process.poll() is not None:
                        break
            require(process.returncode == 0 and pushes, f"{command[0]} failed, or took too long")
            extra = peak_mib(server.process.pid) - before
            yield measured(f"{command[0]}: the slowest push beside", [max(pushes)], "s", at_most(1))
            yield measured(f"{command[0]}: extra memory", [extra], "MiB", at_most(50))
    yield from _at_the_floor(bench, original, size)


def _at_the_floor(bench: Bench, original: Path, size: int) -> Iterator[Figure]:
    if not can_mount():
        yield Figure("at the floor", NO_SMALL_DISK)
        return
    floor = Settings().min_free_bytes
    with small_disk(bench.scratch(), floor + 128 * MIB) as data:
        shutil.copytree(original, data, dirs_exist_ok=True)
        with Untuned(data) as server:
            with (data / "ballast").open("wb") as ballast:
                os.posix_fallocate(ballast.fileno(), 0, shutil.disk_usage(data).free - floor)
            yield from _ban_alone(server, size, "ban at the floor")
            with timed(sync=False) as watch:
                require(_start(server, "purge", "--yes").wait() == 0, "the purge failed")
            gained = shutil.disk_usage(data).free - floor
    yield measured("purge at the floor: the whole command", [watch.seconds], "s")
    yield measured("purge at the floor: room gained", [gained / MIB], "MiB")


def _ban_alone(server: Untuned, size: int, label: str) -> Iterator[Figure]:
    """From the command's start until a client is served none of the events."""
    with server.connect() as client:
        require(client.count(_SPAM) == size, "the spam is not served")
        before, used = forget_peak(server.process.pid), own_cpu_seconds(server.process.pid)
        started = time.perf_counter()
        with _start(server, "ban") as process:
            while client.subscribe(_SPAM | {"limit": 1}) and not process.poll():
                time.sleep(0.06)  # Within the default rate of queries.
            effect = time.perf_counter() - started
        whole = time.perf_counter() - started
        require(process.returncode == 0 and not client.count(_SPAM), "the ban failed")
    extra = peak_mib(server.process.pid) - before
    yield measured(f"{label}: until none is served", [effect], "s", at_most(1))
    yield measured(f"{label}: the whole command", [whole], "s")
    spent = own_cpu_seconds(server.process.pid) - used
    yield measured(f"{label}: the server's processor time", [spent], "s")
    yield measured(f"{label}: extra memory, alone", [extra], "MiB", at_most(50))


def _start(server: Untuned, *command: str) -> subprocess.Popen[bytes]:
    line = [*PURGATORIO, *command, _SPAMMER.npub, f"--data={server.data}"]
    return subprocess.Popen(line, env=ENVIRONMENT, stdout=subprocess.DEVNULL)
