"""The `git` program, and generated repositories."""

import os
import random
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path

from bench.harness import Bench, require
from bench.processes import ENVIRONMENT

MAIN = "refs/heads/main"

Commit = dict[str, bytes]
"""The files that a commit writes."""

_ENVIRONMENT = {
    **ENVIRONMENT,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_TERMINAL_PROMPT": "0",
}
_WORDS = [f"name_{number:x}" for number in range(2000)]
_FILES_PER_COMMIT = 4
_OBJECTS_PER_COMMIT = _FILES_PER_COMMIT + 3  # With its directory, the root and itself.


def git(directory: Path, *arguments: object) -> str:
    command = ["git", *map(str, arguments)]
    done = subprocess.run(command, cwd=directory, env=_ENVIRONMENT, capture_output=True, text=True)
    require(done.returncode == 0, f"{' '.join(command)} failed: {done.stderr}")
    return done.stdout.strip()


def tip(repository: Path) -> str:
    return git(repository, "rev-parse", MAIN)


def small_repositories(bench: Bench, count: int) -> list[tuple[Path, str]]:
    """Distinct repositories of three commits, each with its tip."""

    def build(directory: Path) -> None:
        tips = [create(directory / f"r{n}", source_history(3, seed=n)) for n in range(count)]
        (directory / "tips").write_text("\n".join(tips))

    directory = bench.cached(f"small-{count}", build)
    tips = (directory / "tips").read_text().split()
    return [(directory / f"r{number}", oid) for number, oid in enumerate(tips)]


def linear_history(bench: Bench, commits: int) -> tuple[Path, list[str]]:
    """A repository, and its commits from the first on."""
    repository = bench.scratch()
    create(repository, source_history(commits, seed=0))
    return repository, git(repository, "rev-list", "--reverse", MAIN).split()


def large_repository(bench: Bench, objects: int) -> Path:
    """A long history of text files, packed as a host would keep it."""

    def build(directory: Path) -> None:
        create(directory, source_history(objects // _OBJECTS_PER_COMMIT + 1, seed=0))
        git(directory, "repack", "-adfq")

    return bench.cached(f"large-{objects}", build)


def heavy_repository(bench: Bench, megabytes: int) -> Path:
    """A megabyte of random bytes in each commit."""
    chance = random.Random(0)
    commits = ({f"file{number}": chance.randbytes(1_000_000)} for number in range(megabytes))
    return bench.cached(f"heavy-{megabytes}", lambda directory: create(directory, commits))


def source_history(commits: int, seed: int) -> Iterator[Commit]:
    """Each commit edits a few lines of a few files in one directory."""
    chance = random.Random(seed)
    files: dict[str, list[str]] = {}

    def line() -> str:
        return " ".join(chance.choices(_WORDS, k=6))

    def edit(path: str) -> bytes:
        lines = files[path] = files.get(path) or [line() for _ in range(40)]
        place = chance.randrange(len(lines))
        lines[place : place + 1] = [line(), line()]
        return "\n".join(lines).encode()

    for _ in range(commits):
        directory = chance.randrange(40)
        paths = [f"part{directory}/{n}.txt" for n in chance.sample(range(25), _FILES_PER_COMMIT)]
        yield {path: edit(path) for path in paths}


def create(repository: Path, commits: Iterable[Commit]) -> str:
    """Make a bare repository and return its tip."""
    repository.mkdir(exist_ok=True)
    git(repository, "init", "--quiet", "--bare", "--template=", "--initial-branch=main")
    command = ["git", "-c", "fastimport.unpackLimit=0", "fast-import", "--quiet"]
    with subprocess.Popen(command, cwd=repository, env=_ENVIRONMENT, stdin=subprocess.PIPE) as job:
        assert job.stdin is not None
        for number, files in enumerate(commits):
            committer = f"Bench <bench@example.invalid> {1_700_000_000 + number} +0000"
            job.stdin.write(f"commit {MAIN}\ncommitter {committer}\ndata 4\nEdit\n".encode())
            for path, content in files.items():
                job.stdin.write(f"M 644 inline {path}\ndata {len(content)}\n".encode() + content)
    return tip(repository)
