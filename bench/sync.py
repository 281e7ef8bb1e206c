"""Servers that follow other relays."""

import time
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import msgspec

from bench.events import Project, signer
from bench.git import MAIN, git, linear_history, small_repositories
from bench.harness import Bench, alternate, require, timed
from bench.hosts import hosted
from bench.mirror import mirror
from bench.peers import Peers, peer_url
from bench.processes import UNTHROTTLED, cpu_seconds, peak_mib
from bench.report import Figure, against_rival, at_most, measured
from bench.servers import Ours, Server, contenders
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event

_ARCHIVED_HOSTS = 25  # The rival starts at most 60 fetches a minute on each.
_CHECKED_EVERY = 20
_PEERS_PER_REPOSITORY = 3
_ISSUES_PER_REPOSITORY = 4
_PATIENCE_SECONDS = 120


def archive(bench: Bench) -> Iterator[Figure]:
    """Cold archive of a relay's 1,000 small repositories"""
    relay = peer_url(0)
    busy: list[Figure] = []

    def seconds_to_archive(kind: type[Server]) -> float:
        missing = {event.id for event in events}
        server = kind(bench.scratch(), archive_of=relay)
        with server, server.connect() as client:
            started = time.perf_counter() - server.ready_seconds
            stored = client.subscribe({"kinds": [kinds.ANNOUNCEMENT, kinds.STATE]})
            while missing:
                frame = msgspec.json.decode(stored.pop() if stored else client.receive())
                if frame[0] == "EVENT":
                    missing.discard(frame[2]["id"])
            seconds = time.perf_counter() - started
            busy.append(
                measured(f"processor time, {kind.name}", [cpu_seconds(server.process.pid)], "s")
            )
            for remote in remotes[::_CHECKED_EVERY]:
                refs = git(server.data, "ls-remote", remote.project.url_at(server.domain), MAIN)
                require(refs.startswith(remote.tip), f"{server.name} lacks a branch")
            return seconds

    with hosted(small_repositories(bench, bench.scaled(1000)), _ARCHIVED_HOSTS) as remotes:
        events = [event for remote in remotes for event in remote.events(relay)]
        with Peers({relay: events}):
            samples = alternate(
                bench.runs(3), *(partial(seconds_to_archive, k) for k in contenders(bench))
            )
    yield from against_rival("until all is served", samples, "s", at_most(1 / 5))
    yield from busy


def restart(bench: Bench) -> Iterator[Figure]:
    """Restart with 2,500 repositories and 100 peers"""
    repositories, peer_count = bench.scaled(2500), bench.scaled(100)
    cache = bench.cached(
        f"network-{repositories}", partial(_build_network, bench, repositories, peer_count)
    )
    network = msgspec.json.decode((cache / "peers.json").read_bytes(), type=dict[str, list[Event]])
    ready, memory = [], []
    for _ in range(bench.runs(3)):
        with Peers(network) as peers, Ours(cache / "data") as server:
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while len(peers.asked) < peer_count:
                require(time.monotonic() < deadline, f"only {len(peers.asked)} peers were asked")
                time.sleep(0.1)
            server.await_quiet()
            ready.append(server.ready_seconds)
            memory.append(peak_mib(server.process.pid))
    yield measured("until it answers", ready, "s", at_most(3))
    yield measured("peak memory, every peer asked, at rest", memory, "MiB", at_most(400))


def spread(bench: Bench) -> Iterator[Figure]:
    """From a push returning on one server to its release on another"""
    project = Project("spread")
    repository, commits = linear_history(bench, 1 + bench.runs(15))
    samples = []
    with (
        Ours(bench.scratch()) as first,
        Ours(bench.scratch(), number=1) as second,
        first.connect() as author,
        second.connect() as reader,
    ):
        announcement = project.announcement_listing(first.domain, second.domain)
        author.publish([announcement])
        reader.publish([announcement])
        reader.subscribe({"kinds": [kinds.STATE]})
        for commit in commits:
            state = project.state(commit)
            author.publish([state])
            first.push(project, repository, commit)
            with timed(sync=False) as watch:
                reader.await_event(state)
            samples.append(watch.seconds)
    # The first push also waits for the servers to find each other.
    yield measured("with the 0.5 s delay", samples[1:], "s", at_most(1))


def _build_network(bench: Bench, repositories: int, peer_count: int, directory: Path) -> None:
    """Our data directory, and what each peer has: the events of the repositories that name it."""
    everything: list[Event] = []
    network: defaultdict[str, list[Event]] = defaultdict(list)
    author = signer("author")
    with hosted(small_repositories(bench, 1) * repositories, hosts=10) as remotes:
        for number, remote in enumerate(remotes):
            relays = [peer_url((number + n) % peer_count) for n in range(_PEERS_PER_REPOSITORY)]
            events = remote.events(*relays)
            events += [remote.project.issue(author) for _ in range(_ISSUES_PER_REPOSITORY)]
            everything += events
            for relay in relays:
                network[relay] += events
        mirror(bench, everything, directory / "data", *UNTHROTTLED)
    (directory / "peers.json").write_bytes(msgspec.json.encode(network))
