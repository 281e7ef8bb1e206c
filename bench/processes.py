"""Starting our command, and reading what a process has used."""

import os
import re
import sys
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).parents[1]
PRODUCT_VARIABLE = "BENCH_PRODUCT"
PRODUCT = Path(os.environ.get(PRODUCT_VARIABLE, ROOT))
"""The checkout whose command is measured."""
PURGATORIO = [sys.executable, str(PRODUCT / "run.py")]

UNLIMITED = 1_000_000
UNTHROTTLED = [f"--max-concurrent={UNLIMITED}", f"--max-per-minute={UNLIMITED}"]

ENVIRONMENT = {
    "PATH": os.environ["PATH"],
    "PYTHONPATH": str(PRODUCT),
    "PYTHONPYCACHEPREFIX": sys.pycache_prefix or "",
}
"""Without the user's settings, for us, the rival or git."""


def peak_mib(pid: int) -> float:
    """The most resident memory so far, children not included."""
    found = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 1024 if found else 0.0


def forget_peak(pid: int) -> float:
    """Let the peak start again from what is resident now, and return that."""
    Path(f"/proc/{pid}/clear_refs").write_text("5")
    return peak_mib(pid)


def own_cpu_seconds(pid: int) -> float:
    """Without its children, but far finer than `cpu_seconds`, which counts in hundredths."""
    return time.clock_gettime(~pid << 3 | 2)  # The clock that `clock_getcpuclockid` gives.


def resident_cpu_seconds(pid: int) -> float:
    """Of the process and those of its descendants that still run, as finely as it is counted."""
    seconds = 0.0
    for process in _family(pid):
        with suppress(OSError):  # It has just ended.
            seconds += own_cpu_seconds(process)
    return seconds


def cpu_seconds(pid: int) -> float:
    """The processor time used so far, by the process and by all that it has started."""
    ticks = sum(int(field) for fields in _family(pid).values() for field in fields[11:15])
    return ticks / os.sysconf("SC_CLK_TCK")


def children_mib(pid: int) -> float:
    """What its descendants have allocated right now. Packs that git has mapped are only cache."""
    kib = 0
    for child in _family(pid).keys() - {pid}:
        with suppress(FileNotFoundError, ProcessLookupError):
            found = re.search(r"RssAnon:\s*(\d+) kB", Path(f"/proc/{child}/status").read_text())
            kib += int(found[1]) if found else 0
    return kib / 1024


def _family(pid: int) -> dict[int, list[str]]:
    """The process and its descendants, each with the fields of its `stat` file."""
    fields: dict[int, list[str]] = {}
    children: defaultdict[int, list[int]] = defaultdict(list)
    for process in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(FileNotFoundError, ProcessLookupError):
            fields[process] = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
            children[int(fields[process][1])].append(process)
    family = [pid]
    for process in family:
        family += children[process]
    return {process: fields[process] for process in family if process in fields}
