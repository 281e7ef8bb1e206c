"""Starting our command, and reading what a process has used."""

import os
import re
import sys
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).parents[1]
PURGATORIO = [sys.executable, str(ROOT / "run.py")]

UNLIMITED = 1_000_000
UNTHROTTLED = [f"--max-concurrent={UNLIMITED}", f"--max-per-minute={UNLIMITED}"]

ENVIRONMENT = {
    "PATH": os.environ["PATH"],
    "PYTHONPATH": str(ROOT),
    "PYTHONPYCACHEPREFIX": sys.pycache_prefix or "",
}
"""Without the user's settings, for us, the rival or git."""


def peak_mib(pid: int) -> float:
    """The most resident memory so far, children not included."""
    found = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 1024 if found else 0.0


def own_cpu_seconds(pid: int) -> float:
    """Without its children, but far finer than `cpu_seconds`, which counts in hundredths."""
    return time.clock_gettime(~pid << 3 | 2)  # The clock that `clock_getcpuclockid` gives.


def cpu_seconds(pid: int) -> float:
    """The processor time used so far, by the process and by all that it has started."""
    ticks: dict[int, int] = {}
    children: defaultdict[int, list[int]] = defaultdict(list)
    for process in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(FileNotFoundError, ProcessLookupError):
            fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
            ticks[process] = sum(map(int, fields[11:15]))
            children[int(fields[1])].append(process)

    def total(process: int) -> int:
        return ticks.get(process, 0) + sum(map(total, children[process]))

    return total(pid) / os.sysconf("SC_CLK_TCK")
