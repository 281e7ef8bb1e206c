"""Keeping glibc's heap from growing for as long as a process runs.

asyncio allocates 256 KiB for each read from a socket or pipe, and shrinks it to what came. On the
heap, each remnant that lives on splits a free block, and the next read needs a new one.
"""

import ctypes
import platform

_M_MMAP_THRESHOLD = -3
_LARGE_BYTES = 128 << 10


def map_large_blocks_apart() -> None:
    """glibc starts out so, but raises the threshold unless it has been set."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _LARGE_BYTES)
