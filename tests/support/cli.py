"""The `purgatorio` command, in its own process."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, str(ROOT / "run.py")]


def purgatorio(*arguments, stdin=None, **options):
    command = [*COMMAND, *map(str, arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def write_events(path, events):
    path.write_bytes(b"".join(event.to_json() + b"\n" for event in events))
    return path
