"""Wipes the last copies of erased rows from the database's file.

`secure_delete` zeroes a row when it is deleted. But when SQLite evens out the rows of neighbouring
pages, it may leave old copies in a page's unused middle: about one in 4,000 erased rows survives
so. No statement short of `VACUUM` reaches them, and that needs room and stops all writes.

The middle has no meaning to SQLite (https://sqlite.org/fileformat.html#b_tree_pages), so zeroing
it is safe beside readers, and when it is cut short. It takes a process of its own, since a process
that closes a file loses all its locks on that file, including those of SQLite.
"""

import os
import struct
import subprocess
import sys
from collections.abc import Iterable, Iterator

_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}
"""By the type of a page. The longer header is that of a page with children."""
_IN_A_TREE = (b"\1", b"\5")
"""What the pointer map says of a root, and of the pages below one."""
_POINTER_BYTES, _LOG_HEADER_BYTES, _FRAME_HEADER_BYTES = 5, 32, 24


def wipe_pages(path: str, page_size: int, numbers: Iterable[int]) -> None:
    """For the process that writes, while its log is empty."""
    done = subprocess.run(
        [sys.executable, "-I", "-S", __file__, path, str(os.getpid()), str(page_size)],
        input=" ".join(map(str, numbers)),
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise OSError(done.stderr.strip().rpartition("\n")[2])


def pages_in_log(path: str, page_size: int) -> Iterator[int]:
    with open(f"{path}-wal", "rb") as log:  # SQLite has no lock on this file.
        size = os.fstat(log.fileno()).st_size
        for frame in range(_LOG_HEADER_BYTES, size, _FRAME_HEADER_BYTES + page_size):
            yield int.from_bytes(os.pread(log.fileno(), 4, frame))


def _is_in_a_tree(file: int, page_size: int, number: int) -> bool:
    """From the second page on, each pointer map says what the pages that follow it are for."""
    place = (number - 2) % (page_size // _POINTER_BYTES + 1)
    pointer_map = (number - place - 1) * page_size
    return place > 0 and os.pread(file, 1, pointer_map + _POINTER_BYTES * (place - 1)) in _IN_A_TREE


def _wipe(file: int, page_size: int, number: int) -> None:
    start = (number - 1) * page_size
    page = os.pread(file, page_size, start)
    kind, _, count, end = struct.unpack_from(">BHHH", page)
    end = end or 1 << 16  # An empty page of the largest size.
    middle = _HEADER_BYTES.get(kind, page_size) + 2 * count
    if page.count(0, middle, end) == end - middle:
        return
    is_sound = middle <= end <= page_size
    cells = struct.unpack_from(f">{count}H", page, _HEADER_BYTES[kind]) if is_sound else ()
    if not is_sound or any(cell < end for cell in cells):
        raise ValueError(f"page {number} of the database is damaged")
    os.pwrite(file, bytes(end - middle), start + middle)


if __name__ == "__main__":
    file, writer, page_size = os.open(sys.argv[1], os.O_RDWR), int(sys.argv[2]), int(sys.argv[3])
    for number in map(int, sys.stdin.read().split()):
        if os.getppid() != writer:  # It was killed, and its successor may be changing pages.
            break
        if _is_in_a_tree(file, page_size, number):
            _wipe(file, page_size, number)
    os.fsync(file)
