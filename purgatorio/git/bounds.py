"""What unpacking and repacking may cost. A few hundred bytes of deltas can describe gigabytes."""

import resource
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import SpooledTemporaryFile

from msgspec import Struct

from purgatorio.git.packs import PackIndex, base_of, mapped
from purgatorio.settings import KIB, MIB

REPACK_SECONDS = 5

_MOST_CPU_SECONDS = 1800
_CPU_SECONDS_PER_MIB = 60
_HEADER_BYTES = 12
_TABLE_BYTES_PER_OBJECT = 80
_OBJECTS_WORTH_THREADS = 10_000
_CHUNK_BYTES = 128 * KIB


class Incoming(Struct, frozen=True):
    """A pack whose header has been read."""

    chunks: Iterator[bytes]
    objects: int
    largest_block: int
    """Git knows an object's size before it inflates it, and gives up if that passes this."""

    @property
    def threads(self) -> int:
        """Each holds objects of its own. With 0, git chooses."""
        return 1 if self.objects < _OBJECTS_WORTH_THREADS else 0


@contextmanager
def incoming(pack: Iterable[bytes], max_object_bytes: int, scratch: Path) -> Iterator[Incoming]:
    """Git's table of millions of objects is one block too. It is granted once bytes back it."""
    rest, header, objects, table = iter(pack), b"", 0, 0
    with SpooledTemporaryFile(MIB, dir=str(scratch)) as start:
        for chunk in rest:
            start.write(chunk)
            header += chunk[: _HEADER_BYTES - len(header)]
            objects = int.from_bytes(header[8:])
            claimed = objects * _TABLE_BYTES_PER_OBJECT if header.startswith(b"PACK") else 0
            table = min(claimed, 2 * start.tell())
            if len(header) == _HEADER_BYTES and claimed <= max(table, max_object_bytes):
                break
        start.seek(0)
        again = iter(partial(start.read, _CHUNK_BYTES), b"")
        yield Incoming(chain(again, rest), objects, max(max_object_bytes + 1, table))


def limit_time(pid: int, pack_bytes: int) -> None:
    """Beyond what a pack of this size may take, the process gets SIGXCPU."""
    _limit(pid, _CPU_SECONDS_PER_MIB * (1 + pack_bytes // MIB))


def limit_repack(pid: int, stored_bytes: int) -> None:
    """Beyond the share of a repository of this size, the process gets SIGXCPU or SIGXFSZ."""
    _limit(pid, REPACK_SECONDS + stored_bytes // MIB, stored_bytes * 3 // 2 + MIB)


def _limit(pid: int, seconds: int, file_bytes: int | None = None) -> None:
    seconds = min(seconds, _MOST_CPU_SECONDS)
    with suppress(ProcessLookupError, PermissionError):  # It may have ended already.
        resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))
        resource.prlimit(pid, resource.RLIMIT_CPU, (seconds, _MOST_CPU_SECONDS + 1))
        if file_bytes:
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (file_bytes, file_bytes))


def is_deeper_than(limit: int, pack: Path) -> bool:
    """Whether a chain of deltas is longer. It needs the index: a delta may name its base by id."""
    with PackIndex(pack.with_suffix(".idx")) as index, mapped(pack) as data:
        depths: dict[int, int] = {}
        for start in map(index.offset_at, range(len(index))):
            offset: int | None = start
            above: list[int] = []
            while offset is not None and offset not in depths and len(above) <= limit + 1:
                above.append(offset)
                offset = base_of(offset, data, index)
            depth = -1 if offset is None else depths.get(offset, 0)
            if depth + len(above) > limit:
                return True
            depths.update((one, n) for n, one in enumerate(reversed(above), depth + 1))
    return False
