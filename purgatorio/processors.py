"""Keeping Python's threads on one processor, and `git` on all of them.

Only one thread runs Python at a time, and each system call hands that turn on. Between
processors, the handing costs more than the work of a small fetch.
"""

import os
from contextlib import suppress
from pathlib import Path

_PROCESSOR_FIELD = 36
_given_up: set[int] = set()
"""The processors that we had before `stay_on_one`."""


def stay_on_one() -> None:
    """Confine this thread, and those that it starts, to where the system has put it."""
    with suppress(OSError):  # Only Linux can do this.
        fields = Path("/proc/self/stat").read_text().rpartition(")")[2].split()
        _given_up.update(os.sched_getaffinity(0))
        os.sched_setaffinity(0, {int(fields[_PROCESSOR_FIELD])})


def allow_all(pid: int) -> None:
    """Free a child from the confinement that it has inherited."""
    if _given_up:
        with suppress(OSError):
            os.sched_setaffinity(pid, _given_up)
