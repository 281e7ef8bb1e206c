"""What every benchmark is handed, and how samples are taken."""

import itertools
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

event_dates = itertools.count(int(time.time()) - 100_000_000)
"""Each event is a second newer than the one before, and none lies in the future."""

_QUICK_DIVISOR = 20
_QUICK_RUNS = 1


class BenchError(Exception):
    """The work was not done, so there is nothing to measure."""


@dataclass(frozen=True, slots=True)
class Bench:
    cache: Path
    """Generated inputs, kept from run to run."""
    work: Path
    """Emptied after each benchmark."""
    quick: bool
    with_rival: bool
    most_runs: int = sys.maxsize

    def scaled(self, full_size: int) -> int:
        return max(2, full_size // _QUICK_DIVISOR) if self.quick else full_size

    def runs(self, full_count: int) -> int:
        return _QUICK_RUNS if self.quick else min(full_count, self.most_runs)

    def scratch(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.work))

    def cached(self, name: str, build: Callable[[Path], object]) -> Path:
        """A directory that `build` has filled, now or in an earlier run."""
        path, finished = self.cache / name, self.cache / f"{name}.finished"
        if not finished.exists():
            shutil.rmtree(path, ignore_errors=True)
            path.mkdir(parents=True)
            build(path)
            finished.write_text(str(next(event_dates)))
        # The run that filled it may have got far ahead, and its states must not outrank ours.
        newest = int(finished.read_text())
        while next(event_dates) < newest:
            pass
        return path


def alternate(runs: int, *sides: Callable[[], T]) -> list[list[T]]:
    """Each side's samples. The sides take turns, so that noise falls on all alike."""
    samples: list[list[T]] = [[] for _ in sides]
    for _ in range(runs):
        for taken, side in zip(samples, sides, strict=True):
            taken.append(side())
    return samples


@dataclass(slots=True)
class Stopwatch:
    seconds: float = 0.0


@contextmanager
def timed(sync: bool = True) -> Iterator[Stopwatch]:
    if sync:  # Nobody pays for what the other side left unwritten.
        os.sync()
    watch, started = Stopwatch(), time.perf_counter()
    yield watch
    watch.seconds = time.perf_counter() - started


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise BenchError(complaint)
