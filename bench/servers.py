"""Our server and the rival, each as a process with the same handles."""

import http.client
import os
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import ClassVar, Self

from bench.client import Client
from bench.events import Project
from bench.git import MAIN, git, tip
from bench.harness import Bench, BenchError, require
from bench.processes import ENVIRONMENT, PURGATORIO, UNLIMITED, UNTHROTTLED, cpu_seconds

_START_SECONDS = 300
_STOP_SECONDS = 20
_QUIET_CPU_SECONDS = 0.03


class Server:
    """Runs inside a `with` block. Its address is fixed, because stored events name it."""

    name: ClassVar[str]
    first_host: ClassVar[int]

    def __init__(
        self, data: Path, number: int = 0, archive_of: str | None = None, flags: Sequence[str] = ()
    ) -> None:
        """Servers that run side by side differ in `number`. `archive_of` is a relay's URL."""
        self.data = data
        self.domain = f"127.0.2.{self.first_host + number}:17334"
        self.ready_seconds = 0.0
        self._archive_of = archive_of
        self._flags = flags
        self._log = data / "server.log"

    def command(self) -> Sequence[str]:
        raise NotImplementedError

    def __enter__(self) -> Self:
        require(not self._answers(), f"{self.domain} is in use")
        started = time.perf_counter()
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                self.command(),
                cwd=self.data,
                env=ENVIRONMENT,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            while not self._answers():
                if (
                    self.process.poll() is not None
                    or time.perf_counter() > started + _START_SECONDS
                ):
                    raise BenchError(f"{self.name} did not start: {self._log.read_text()[-500:]}")
                time.sleep(0.01)
        except BaseException:
            self.__exit__()
            raise
        self.ready_seconds = time.perf_counter() - started
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_STOP_SECONDS)
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def connect(self) -> Client:
        return Client(self.domain)

    def push(self, project: Project, repository: Path, commit: str, ref: str = MAIN) -> None:
        git(repository, "push", "--quiet", project.url_at(self.domain), f"{commit}:{ref}")

    def host(self, project: Project, repository: Path, commit: str | None = None) -> None:
        """Announce the project and push `commit`, by default the tip."""
        commit = commit or tip(repository)
        with self.connect() as client:
            client.publish([project.announcement_listing(self.domain), project.state(commit)])
        self.push(project, repository, commit)

    def advance(self, project: Project, repository: Path, commit: str) -> None:
        """Sign the commit as the new tip, and push it."""
        with self.connect() as client:
            client.publish([project.state(commit)])
        self.push(project, repository, commit)

    def await_quiet(self) -> None:
        """Wait for work in the background to end: syncing, checks, repacking."""
        deadline = time.monotonic() + _START_SECONDS
        before = -1.0
        while (used := cpu_seconds(self.process.pid)) > before + _QUIET_CPU_SECONDS:
            require(time.monotonic() < deadline, f"{self.name} never came to rest")
            before = used
            time.sleep(1)

    def _answers(self) -> bool:
        connection = http.client.HTTPConnection(self.domain, timeout=_START_SECONDS)
        try:
            connection.request("GET", "/", headers={"Accept": "application/nostr+json"})
            return connection.getresponse().status == 200
        except OSError:
            return False
        finally:
            connection.close()


class Ours(Server):
    name = "purgatorio"
    first_host = 10

    def command(self) -> Sequence[str]:
        archive = ["--archive-all", f"--bootstrap-relay={self._archive_of}"]
        return [
            *PURGATORIO,
            "serve",
            "--data=.",
            f"--listen={self.domain}",
            "--log-level=warning",
            "--allow-private-hosts",
            *UNTHROTTLED,
            f"--queries-per-minute={UNLIMITED}",
            *(archive if self._archive_of else []),
            *self._flags,
        ]


class Untuned(Ours):
    """With every limit as it is by default."""

    def command(self) -> Sequence[str]:
        place = ["--data=.", f"--listen={self.domain}"]
        return [*PURGATORIO, "serve", *place, "--log-level=warning", *self._flags]


class Rival(Server):
    name = "ngit-grasp"
    first_host = 20

    def command(self) -> Sequence[str]:
        archive = ["--archive-all", f"--sync-bootstrap-relay-url={self._archive_of}"]
        return [
            self.name,
            "serve",
            f"--domain={self.domain}",
            f"--bind-address={self.domain}",
            "--database-backend=lmdb",
            "--log-level=error",
            "--sync-allow-non-global-targets",
            # These would look for public relays.
            "--sync-plus-enabled=false",
            "--user-index-relays=",
            "--sync-plus-fallback-relays=",
            *(archive if self._archive_of else []),
            *self._flags,
        ]


def contenders(bench: Bench) -> list[type[Server]]:
    """Ours first."""
    return [Ours, Rival] if bench.with_rival else [Ours]


@contextmanager
def running(bench: Bench) -> Iterator[list[Server]]:
    """Each contender, with nothing stored."""
    with ExitStack() as stack:
        yield [stack.enter_context(kind(bench.scratch())) for kind in contenders(bench)]
