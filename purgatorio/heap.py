"""Keeping glibc's heap from growing for as long as a process runs.

asyncio allocates 256 KiB for each read from a socket or pipe, and shrinks it to what came. On the
heap, each remnant that lives on splits a free block, and the next read needs a new one.
"""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

LARGE_BYTES = 256 << 10
"""A block of this size is slow to get, so busy paths keep theirs smaller."""


def map_large_blocks_apart() -> None:
    """Unless they are set, glibc raises both thresholds whenever a larger block is freed."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, LARGE_BYTES)
        # Else such a block is still cut from the spare room at the top of the heap.
        libc.mallopt(_M_TRIM_THRESHOLD, LARGE_BYTES // 2)
