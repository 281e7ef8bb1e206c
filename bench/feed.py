"""What the change feed costs, and how soon it tells."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import IO
from urllib.request import ProxyHandler, build_opener

from bench.events import Project
from bench.git import linear_history
from bench.harness import Bench, alternate, require
from bench.processes import ENVIRONMENT, PURGATORIO
from bench.relay import PROJECTS, WAVE, host, issues, send_wave
from bench.report import Figure, at_least, at_most, measured, percentile
from bench.servers import Ours
from purgatorio import Directory

_CATCH_UP_SECONDS = 120


class Feedless(Ours):
    def command(self) -> Sequence[str]:
        return [sys.executable, "-m", "bench.feedless", *super().command()[len(PURGATORIO) :]]


def feed(bench: Bench) -> Iterator[Figure]:
    """The change feed's share of ingest, and the time from a push to `changes --follow`"""
    yield from _ingest(bench)
    yield from _latency(bench)


def _ingest(bench: Bench) -> Iterator[Figure]:
    projects = PROJECTS[: bench.scaled(20)]
    posted: list[float] = []

    def events_per_second(server: Ours) -> float:
        wave = issues(projects, WAVE)
        started = time.perf_counter()
        seconds = send_wave(server, wave)
        if server is hooked:  # So that no other side pays for the posts.
            _await_webhooks(server)
            posted.append(WAVE / (time.perf_counter() - started))
        return WAVE / seconds

    with ExitStack() as stack:
        url = stack.enter_context(_output_of(sys.executable, "-m", "bench.receiver")).readline()
        baseline, plain = Feedless(bench.scratch()), Ours(bench.scratch(), 1)
        hooked = Ours(bench.scratch(), 2, flags=[f"--webhooks={url.decode().strip()}"])
        servers = (baseline, plain, hooked)
        for server in servers:
            host(bench, stack.enter_context(server), projects)
        without, *others = alternate(
            bench.runs(41), *(partial(events_per_second, s) for s in servers)
        )
        entries = [Directory(server.data).last_seq() for server in servers]
        require(not entries[0] and min(entries[1:]) > WAVE, f"the feeds have {entries} entries")
    yield measured("ingest, without the feed", without, "/s")
    for label, samples in zip(("the feed", "the feed and a webhook"), others, strict=True):
        yield measured(f"ingest, with {label}", samples, "/s")
        shares = [ours / theirs for ours, theirs in zip(samples, without, strict=True)]
        yield measured("that / without, turn by turn", shares, "x", at_least(0.9))
    yield measured("posted to the webhook", posted, "/s")


def _latency(bench: Bench) -> Iterator[Figure]:
    repository, (first, *commits) = linear_history(bench, bench.scaled(100) + 1)
    project, since_start, since_end = Project("followed"), [], []
    with (
        Ours(bench.scratch()) as server,
        server.connect() as client,
        _output_of(*PURGATORIO, "changes", "--follow", f"--data={server.data}") as lines,
    ):
        server.host(project, repository, first)
        _await_ref(lines, first)
        for commit in commits:
            client.publish([project.state(commit)])
            started = time.perf_counter()
            server.push(project, repository, commit)
            ended = time.perf_counter()
            _await_ref(lines, commit)
            since_start.append((time.perf_counter() - started) * 1000)
            since_end.append((time.perf_counter() - ended) * 1000)
    yield measured(
        "from a push's end, 95th percentile", [percentile(since_end, 95)], "ms", at_most(100)
    )
    yield measured("from its start, 95th percentile", [percentile(since_start, 95)], "ms")


def _await_ref(lines: IO[bytes], commit: str) -> None:
    updates = (update for line in lines for update in json.loads(line).get("updates", ()))
    require(any(update["new"] == commit for update in updates), "the follower has ended")


def _await_webhooks(server: Ours) -> None:
    deadline, opener = time.monotonic() + _CATCH_UP_SECONDS, build_opener(ProxyHandler({}))
    while b"webhook_backlog 0.0" not in opener.open(f"http://{server.domain}/metrics").read():
        require(time.monotonic() < deadline, "the webhook never caught up")
        time.sleep(0.05)


@contextmanager
def _output_of(*command: str) -> Iterator[IO[bytes]]:
    with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout is not None
            yield process.stdout
        finally:
            process.kill()
