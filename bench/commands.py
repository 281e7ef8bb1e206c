"""How soon short commands answer."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from statistics import median

from bench.harness import Bench, alternate, require, timed
from bench.processes import ENVIRONMENT, PURGATORIO
from bench.report import Figure, at_most, measured
from bench.servers import Ours


def commands(bench: Bench) -> Iterator[Figure]:
    """Time beyond that of starting Python, for --help, --version, and status beside a server"""
    with Ours(bench.scratch()) as server:
        cases = [["--help"], ["--version"], ["status", f"--data={server.data}"]]
        lines = [[sys.executable, "-c", ""], *([*PURGATORIO, *case] for case in cases)]
        python, *samples = alternate(bench.runs(15), *(partial(_seconds, line) for line in lines))
    yield measured("starting Python", python, "s")
    for case, taken in zip(cases, samples, strict=True):
        yield measured(case[0], [one - median(python) for one in taken], "s", at_most(0.2))


def _seconds(command: list[str]) -> float:
    with timed(sync=False) as watch:
        done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True)
    require(done.returncode == 0, done.stderr)
    return watch.seconds
