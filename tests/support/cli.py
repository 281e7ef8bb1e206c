"""The `purgatorio` command, in its own process."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import NamedTemporaryFile

from tests.support.forked import SCRIPT, Forked

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, str(SCRIPT)]
"""For what depends on how Python starts. Otherwise a fork is much quicker."""


def purgatorio(*arguments, stdin="", cwd=None):
    with NamedTemporaryFile("w") as source, NamedTemporaryFile("r") as errors:
        print(stdin, end="", file=source, flush=True)
        process = Forked(arguments, os.environ, errors.name, source.name, cwd)
        try:
            with process.stdout:
                output = process.stdout.read()
            done = subprocess.CompletedProcess(arguments, process.wait(), output, errors.read())
        finally:
            process.kill()
    assert "Traceback" not in done.stderr, done.stderr
    return done


def write_events(path, events):
    path.write_bytes(b"".join(event.to_json() + b"\n" for event in events))
    return path
