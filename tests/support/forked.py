"""Runs the command in a fork of a process that has imported it already.

The tests start it hundreds of times, and importing would take half of their time.
"""

import multiprocessing.connection
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

SCRIPT = Path(__file__).parents[2] / "run.py"

# Out of freezegun's reach: under frozen time, its look at a live child would never time out.
multiprocessing.connection.time = SimpleNamespace(monotonic=time.monotonic, sleep=time.sleep)
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        __name__,
        "purgatorio.cli.app",
        "purgatorio.cli.explain",
        "purgatorio.cli.mirror",
        "purgatorio.mirror.network",
        "purgatorio.cli.serve",
    ]
)


class Forked:
    """As much of `subprocess.Popen` as the tests use. Input and errors are files."""

    def __init__(self, arguments, env, stderr, stdin=os.devnull, cwd=None):
        reader, writer = _CONTEXT.Pipe(duplex=False)
        self.args = [*map(str, arguments)]
        where = cwd or os.getcwd()
        self._process = _CONTEXT.Process(
            target=_run, args=(self.args, dict(env), where, stdin, writer, stderr), daemon=True
        )
        with reader, writer:
            self._process.start()
            self.stdout = os.fdopen(os.dup(reader.fileno()))
        self.pid = self._process.pid
        self.terminate, self.kill = self._process.terminate, self._process.kill

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        os.kill(self.pid, number)


def _run(arguments, env, cwd, stdin, stdout, stderr):
    from purgatorio.cli import main

    with open(stdin) as source, stdout, open(stderr, "a") as errors:
        for number, file in enumerate((source, stdout, errors)):
            os.dup2(file.fileno(), number)
    sys.stdin = sys.__stdin__ = os.fdopen(0, closefd=False)
    sys.stdout = sys.__stdout__ = os.fdopen(1, "w", closefd=False)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = [str(SCRIPT), *arguments]
    main()
