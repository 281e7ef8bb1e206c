"""Running benchmarks on this checkout and on another commit, which take turns."""

import os
import re
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from bench.git import git
from bench.harness import require
from bench.processes import PRODUCT_VARIABLE, ROOT
from bench.report import LABEL_WIDTH, Figure, number

_IN_PROCESS = {"large", "slot", "held", "feed"}
"""These import the engine, so the other commit runs its own version of them."""

_PRINTED_FIGURE = re.compile(rf"  (.{{{LABEL_WIDTH}}})(-?\d[\d.,e+-]*) (\S+)")

_Row = tuple[str, str, int]
"""A label, a unit, and how many earlier figures had the same two."""


@dataclass(frozen=True, slots=True)
class Checkout:
    name: str
    root: Path
    cache: Path
    """Its own, since a server upgrades the data directories that are cached."""


def check_out(commit: str, cache: Path, directory: Path) -> Checkout:
    name = git(ROOT, "rev-parse", "--short", "--verify", "--end-of-options", f"{commit}^{{commit}}")
    archive = directory / "commit.tar"
    git(ROOT, "archive", f"--output={archive}", name)
    subprocess.run(["tar", "-xf", archive], cwd=directory, check=True)
    return Checkout(name, directory, cache / f"commit-{name}")


def compare(
    benchmark: str, here: Checkout, other: Checkout, turns: int, flags: Sequence[str]
) -> Iterator[Figure]:
    """The medians of each side's turns. Who goes first alternates too."""
    samples = {side: defaultdict[_Row, list[float]](list) for side in (here, other)}
    for turn in range(turns):
        for side in (other, here) if turn % 2 else (here, other):
            for row, value in _run(benchmark, side, flags).items():
                samples[side][row].append(value)
    yield Figure("", here.name, other.name, "ratio")
    for row, ours in samples[here].items():
        label, unit, _ = row
        text = f"{number(median(ours))} {unit}"
        if theirs := samples[other].get(row):
            quotient = f"{median(ours) / median(theirs):.2f}" if median(theirs) else ""
            yield Figure(label, text, f"{number(median(theirs))} {unit}", quotient)
        else:
            yield Figure(label, text, "not measured")


def _run(benchmark: str, side: Checkout, flags: Sequence[str]) -> dict[_Row, float]:
    if benchmark in _IN_PROCESS:  # An older version may not know the option.
        flags = [flag for flag in flags if not flag.startswith("--samples")]
    done = subprocess.run(
        [sys.executable, "-m", "bench", benchmark, f"--cache={side.cache}", *flags],
        cwd=side.root if benchmark in _IN_PROCESS else ROOT,
        env=os.environ | {PRODUCT_VARIABLE: str(side.root)},
        capture_output=True,
        text=True,
    )
    require(done.returncode == 0, f"on {side.name}: {(done.stdout + done.stderr)[-500:]}")
    figures, seen = {}, Counter[tuple[str, str]]()
    for label, value, unit in _PRINTED_FIGURE.findall(done.stdout):
        figures[label.strip(), unit, seen[label, unit]] = float(value.replace(",", ""))
        seen[label, unit] += 1
    return figures
