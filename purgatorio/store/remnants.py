"""Wipes the last copies of erased rows from the database's file.

`secure_delete` zeroes a row when it is deleted. But when SQLite evens out the rows of neighbouring
pages, it may leave old copies in a page's unused middle: about one in 4,000 erased rows survives
so. No statement short of `VACUUM` reaches them, and that needs room and stops all writes.

The middle has no meaning to SQLite (https://sqlite.org/fileformat.html#b_tree_pages), so zeroing
it is safe beside readers, and when it is cut short. It takes a process of its own, since a process
that closes a file loses all its locks on that file, including those of SQLite.
"""

import os
import sqlite3
import struct
import subprocess
import sys

_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}
"""By the type of a page. The longer header is that of a page with children."""


def wipe_remnants(database: sqlite3.Connection) -> None:
    """For the one connection that writes, just after it has emptied the log. It reads all pages."""
    _, _, path = database.execute("PRAGMA database_list").fetchone()
    if not path:  # It is in memory.
        return
    (page_size,) = database.execute("PRAGMA page_size").fetchone()
    roots = database.execute("SELECT rootpage FROM sqlite_master WHERE rootpage").fetchall()
    command = [sys.executable, "-I", "-S", __file__, path, str(os.getpid()), str(page_size)]
    done = subprocess.run([*command, *(str(root) for (root,) in roots)], capture_output=True)
    database.execute("PRAGMA shrink_memory")  # It would write its cached copies back.
    if done.returncode:
        raise OSError(done.stderr.decode(errors="replace").strip().rpartition("\n")[2])


def _wipe_trees(file: int, writer: int, page_size: int, pages: list[int]) -> None:
    seen = set()
    while pages:
        number = pages.pop()
        start = (number - 1) * page_size
        page = os.pread(file, page_size, start)
        kind, _, count, end = struct.unpack_from(">BHHH", page)
        if kind not in _HEADER_BYTES or number in seen:
            raise ValueError(f"page {number} of the database is damaged")
        seen.add(number)
        header = _HEADER_BYTES[kind]
        middle = header + 2 * count
        is_wiped = page.count(0, middle, end) == end - middle
        if header == 8 and is_wiped:
            continue
        cells = struct.unpack_from(f">{count}H", page, header)
        if min(cells, default=end) < end or not middle <= end <= page_size:
            raise ValueError(f"page {number} of the database is damaged")
        if header == 12:
            pages += (int.from_bytes(page[at : at + 4]) for at in (8, *reversed(cells)))
        if os.getppid() != writer:  # It was killed, and its successor may be changing pages.
            return
        if not is_wiped:
            os.pwrite(file, bytes(end - middle), start + middle)
    os.fsync(file)


if __name__ == "__main__":
    writer, page_size, *roots = map(int, sys.argv[2:])
    _wipe_trees(os.open(sys.argv[1], os.O_RDWR), writer, page_size, roots)
