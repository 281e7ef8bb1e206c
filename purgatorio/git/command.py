"""Running the `git` program, cut off from the user's configuration."""

import os
import re
import shutil
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO

from purgatorio.cancel import Cancel
from purgatorio.errors import PurgatorioError
from purgatorio.text import printable

OLDEST_GIT = (2, 39)

after_spawn: list[Callable[[int], None]] = []
"""Each is given the process id of every git that `spawn_git` starts."""


class GitError(PurgatorioError):
    """Git failed, or is not there."""


@cache
def git_program() -> str:
    program = shutil.which("git")
    if program is None:
        raise GitError("git is not on the PATH; install git 2.39 or later")
    reply = subprocess.run([program, "version"], capture_output=True, text=True).stdout.strip()
    if tuple(map(int, re.findall(r"\d+", reply)[:2])) < OLDEST_GIT:
        raise GitError(f"git 2.39 or later is needed, but {program} says {reply!r}")
    return os.path.abspath(program)


def git_environment(extra: Mapping[str, str | None] | None = None) -> dict[str, str]:
    """For a process whose working directory is the repository. None in `extra` unsets."""
    wanted = {
        "PATH": os.environ.get("PATH", os.defpath),
        "LC_ALL": "C",
        "GIT_DIR": ".",
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_NO_REPLACE_OBJECTS": "1",
        # Larger files are streamed, and never loaded to look for deltas.
        "GIT_CONFIG_PARAMETERS": "'core.bigFileThreshold=128m'",
        **(extra or {}),
    }
    return {name: value for name, value in wanted.items() if value is not None}


def kill_group(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


@contextmanager
def spawn_git(
    repository: Path,
    arguments: Sequence[str],
    cancel: Cancel,
    env: Mapping[str, str | None] | None = None,
    stderr: IO[bytes] | int = subprocess.PIPE,
) -> Iterator["subprocess.Popen[bytes]"]:
    """Start git in its own process group, which dies on cancellation or on leaving the block."""
    process = subprocess.Popen(
        [git_program(), *arguments],
        cwd=repository,
        env=git_environment(env),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=stderr,
        start_new_session=True,
    )
    for notify in after_spawn:
        notify(process.pid)

    def kill() -> None:
        if process.returncode is None:
            kill_group(process.pid)

    with process, cancel.interrupting(kill):
        try:
            yield process
        finally:
            kill()
            assert process.stdin is not None
            with suppress(BrokenPipeError):  # Closing flushes what git never read.
                process.stdin.close()


def run_git(
    repository: Path,
    *arguments: str,
    stdin: bytes = b"",
    cancel: Cancel | None = None,
    env: Mapping[str, str] | None = None,
) -> bytes:
    """Return git's output, or raise `GitError` with its complaint."""
    cancel = cancel or Cancel()
    with spawn_git(repository, arguments, cancel, env) as process:
        output, complaint = process.communicate(stdin)
    cancel.check()
    if process.returncode != 0:
        raise failure_of(process.returncode, complaint)
    return output


def failure_of(status: int, complaint: bytes) -> GitError:
    if status < 0:
        return GitError(
            f"the server's git process was killed by signal {-status},"
            " perhaps for lack of memory; try again"
        )
    return GitError(summarise(complaint))


def summarise(complaint: bytes) -> str:
    lines = complaint.decode(errors="replace").strip().splitlines()
    return printable("; ".join(lines[-2:])) or "git failed without saying why"


def lines(items: Sequence[str]) -> bytes:
    return "".join(f"{item}\n" for item in items).encode()
