import io
import json
import logging
import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from unittest.mock import patch

import pytest

from purgatorio.cli import main
from purgatorio.cli.demo.host import GitHost
from tests.support.git import Work, git, refs_of
from tests.support.server import UNHURRIED, Server

ESCAPES = "\x1b]0;owned\x07\x1b[2J\x9b31m[bold]<b>"


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@contextmanager
def logging_restored():
    root, ours = logging.getLogger(), logging.getLogger("purgatorio")
    handlers, levels = root.handlers, (root.level, ours.level)
    root.handlers = []
    try:
        yield
    finally:
        root.handlers = handlers
        root.setLevel(levels[0])
        ours.setLevel(levels[1])


def run(data, *arguments, status=0):
    """The command line in this process, which saves an interpreter's start for each command."""
    argv = ["purgatorio", *map(str, arguments), "--data", str(data)]
    with (
        patch.object(sys, "argv", argv),
        logging_restored(),
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()) as err,
        pytest.raises(SystemExit) as ended,
    ):
        main()
    ran = Ran(ended.value.code, out.getvalue(), err.getvalue())
    assert status in (None, ran.status), ran
    return ran


def problems(data, *flags):
    """The checks that `verify` fails."""
    ran = run(data, "verify", "--json", *flags, status=None)
    assert ran.status == (1 if ran.json["differences"] else 0)
    return {difference["check"] for difference in ran.json["differences"]}


def serving(data, *flags, **settings):
    return Server(data, "--allow-private-hosts", "--no-sync", *flags, **UNHURRIED, **settings)


def sql(data, statement, *values):
    with closing(sqlite3.connect(data / "events.sqlite")) as database, database:
        return database.execute(statement, values).fetchall()


def packs(repository):
    return sorted(repository.glob("objects/pack/*.pack"))


def flip_byte(file, at):
    content = bytearray(file.read_bytes())
    content[at] ^= 0xFF
    file.chmod(0o644)
    with file.open("r+b") as damaged:
        damaged.write(content)


def clone(url, path):
    """Return the refs of a complete, checked clone."""
    git(path.parent, "clone", "--quiet", "--mirror", url, path)
    git(path, "fsck", "--full")
    return refs_of(path)


@contextmanager
def meanwhile(*chores):
    """Repeat each chore, given the count so far, during the block. Yield the counts."""
    stop, counts = threading.Event(), [0] * len(chores)

    def repeat(index):
        try:
            while not stop.is_set():
                chores[index](counts[index])
                counts[index] += 1
        finally:
            counts[index] = float("inf")  # Nobody waits for a chore that has failed.

    with ThreadPoolExecutor(len(chores)) as pool:
        runs = [pool.submit(repeat, index) for index in range(len(chores))]
        try:
            yield counts
        finally:
            stop.set()
    for one in runs:
        one.result()


@pytest.fixture
def work(tmp_path):
    work = Work(tmp_path / "work")
    work.commit("one")
    return work


@pytest.fixture
def host():
    with GitHost("127.0.0.2") as host:
        yield host


@pytest.fixture
def server(tmp_path):
    with serving(tmp_path / "data") as server:
        yield server


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """For tests that leave it running and sound."""
    with serving(tmp_path_factory.mktemp("shared") / "data") as server:
        yield server
