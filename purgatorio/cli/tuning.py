"""Tuning of the whole process. The commands own theirs; an embedder's is left alone."""

import os
from contextlib import suppress
from pathlib import Path

from purgatorio.git.command import after_spawn
from purgatorio.settings import KIB

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGE_BYTES = 256 * KIB
"""A block of this size becomes slow to get, so busy paths keep theirs smaller."""
_PROCESSOR_FIELD = 36


def map_large_blocks_apart() -> None:
    """Keep glibc's heap from growing for as long as the process runs.

    asyncio allocates 256 KiB for each read from a socket or pipe, and shrinks it to what came. On
    the heap, each remnant that lives on splits a free block, and the next read needs a new one.
    """
    import ctypes  # Only a server needs it.

    libc = ctypes.CDLL(None)
    if hasattr(libc, "gnu_get_libc_version"):
        # Unless they are set, glibc raises both thresholds whenever a larger block is freed.
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGE_BYTES)
        # Else such a block is still cut from the spare room at the top of the heap.
        libc.mallopt(_M_TRIM_THRESHOLD, _LARGE_BYTES // 2)


def stay_on_one_processor() -> None:
    """Confine this thread and those that it starts, but not `git`, to where it runs now.

    Only one thread runs Python at a time, and each system call hands that turn on. Between
    processors, the handing costs more than the work of a small fetch.
    """
    with suppress(OSError):  # A sandbox may forbid it.
        fields = Path("/proc/self/stat").read_text().rpartition(")")[2].split()
        everywhere = os.sched_getaffinity(0)

        def free(pid: int) -> None:
            with suppress(OSError):  # It may have ended already.
                os.sched_setaffinity(pid, everywhere)

        after_spawn.append(free)
        os.sched_setaffinity(0, {int(fields[_PROCESSOR_FIELD])})
