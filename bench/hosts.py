"""Git hosts in a process of their own, the same for every side."""

import multiprocessing
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

from bench.events import Project
from purgatorio.cli.demo.host import GitHost
from purgatorio.nostr.event import Event


@dataclass(frozen=True, slots=True)
class Remote:
    project: Project
    url: str
    tip: str

    def events(self, *relays: str) -> list[Event]:
        return [self.project.announcement([self.url], relays), self.project.state(self.tip)]


@contextmanager
def hosted(
    repositories: Sequence[tuple[Path, str]], hosts: int, latency: float = 0
) -> Iterator[list[Remote]]:
    """Deal repositories, each given with its tip, out to that many loopback addresses."""
    context = multiprocessing.get_context("spawn")
    here, there = context.Pipe()
    paths = [path for path, _ in repositories]
    process = context.Process(target=_serve, args=(paths, hosts, latency, there))
    process.start()
    there.close()
    try:
        found = enumerate(zip(here.recv(), repositories, strict=True))
        yield [Remote(Project(f"project-{number}"), url, tip) for number, (url, (_, tip)) in found]
    finally:
        process.kill()
        process.join()


def _serve(paths: Sequence[Path], count: int, latency: float, parent: Connection) -> None:
    delay = (lambda _: time.sleep(latency)) if latency else None
    with ExitStack() as running:
        hosts = [running.enter_context(GitHost(f"127.0.3.{n + 1}", delay)) for n in range(count)]
        parent.send([hosts[n % count].add(f"r{n}.git", path) for n, path in enumerate(paths)])
        parent.poll(None)
