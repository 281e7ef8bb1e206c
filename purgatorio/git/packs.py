"""What a directory of packs holds, read without a git process and without inflating anything."""

import mmap
import os
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from purgatorio.errors import PurgatorioError
from purgatorio.nostr.nip34.address import Oid, is_oid
from purgatorio.text import printable

_MAGIC = b"\xfftOc\0\0\0\2"
_NAMES = len(_MAGIC) + 256 * 4
_CHECKSUM_BYTES = 40
_LARGE = 1 << 31
_COMMIT, _OFS_DELTA, _REF_DELTA = 1, 6, 7
_ENTRIES_PER_LOOKUP = 8
"""Reading this many entries of an index takes as long as searching it once."""


class Damaged(PurgatorioError):
    """A repository's own files are at fault, as opposed to the disk or the system."""


@contextmanager
def naming_damage(what: str) -> Iterator[None]:
    try:
        yield
    except (OSError, MemoryError, PurgatorioError):
        raise
    except Exception as error:  # There is no one error for a damaged file.
        raise Damaged(f"{what} cannot be read: {printable(str(error))}") from None


def mapped(path: str | os.PathLike[str]) -> mmap.mmap:
    file = os.open(path, os.O_RDONLY)
    try:
        return mmap.mmap(file, 0, access=mmap.ACCESS_READ)
    finally:
        os.close(file)


class PackIndex:
    """Of version 2. Raises `ValueError` if the file is cut short, or is no such index.

    Dulwich unpacks the whole fan-out table on opening, which takes far longer than our few lookups.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._data = mapped(path)
        self._count = self._number(_NAMES - 4, 4)
        self._offsets = _NAMES + 24 * self._count  # After a name and a CRC for each.
        least = self._offsets + 4 * self._count + _CHECKSUM_BYTES
        if self._data[: len(_MAGIC)] != _MAGIC or len(self._data) < least:
            self._data.close()
            raise ValueError("it is cut short, or has an unknown format")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._data.close()

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, place: int) -> bytes:
        return self._data[(start := _NAMES + 20 * place) : start + 20]

    def __iter__(self) -> Iterator[bytes]:
        return map(self.__getitem__, range(self._count))

    def __contains__(self, name: bytes) -> bool:
        return self._place_of(name) is not None

    def offset_of(self, name: bytes) -> int:
        """Where the object starts in the pack. Raises `KeyError`."""
        if (place := self._place_of(name)) is None:
            raise KeyError(name.hex())
        return self.offset_at(place)

    def offset_at(self, place: int) -> int:
        offset = self._number(self._offsets + 4 * place, 4)
        if offset < _LARGE:
            return offset
        return self._number(self._offsets + 4 * self._count + 8 * (offset - _LARGE), 8)

    def _place_of(self, name: bytes) -> int | None:
        place = bisect_left(self, name)
        return place if place < self._count and self[place] == name else None

    def _number(self, start: int, length: int) -> int:
        return int.from_bytes(self._data[start : start + length])


def check_packs(directory: Path, names: Iterable[str]) -> None:
    """Notice a file that is cut short. Finding a flipped bit takes `verify`."""
    for name in names:
        try:
            # An index ends with its pack's checksum, and then its own.
            indexed = _ending(f"{directory}/{name}.idx", 40)
            actual = _ending(f"{directory}/{name}.pack", 20)
        except FileNotFoundError:  # A repack has put another in its place.
            continue
        if not indexed.startswith(actual.ljust(20)):
            raise Damaged(f"{name} does not match its index")


def _ending(path: str, length: int) -> bytes:
    file = os.open(path, os.O_RDONLY)
    try:
        return os.pread(file, length, max(0, os.fstat(file).st_size - length))
    finally:
        os.close(file)


def packs_in(directory: Path) -> frozenset[str]:
    """The names, without suffix, of the packs that have an index."""
    try:
        names = set(os.listdir(directory))
    except FileNotFoundError:
        return frozenset()
    indexed = (name.removesuffix(".idx") for name in names if name.endswith(".idx"))
    return frozenset(stem for stem in indexed if f"{stem}.pack" in names)


def objects_present(
    directory: Path, oids: Iterable[str], packs: Iterable[str] | None = None
) -> frozenset[Oid]:
    """Packs alone count: a loose object has passed no check of its history."""
    if not (wanted := set(oids)):
        return frozenset()
    with naming_damage("a pack index"):
        results = _search(directory, packs_in(directory) if packs is None else packs, wanted)
        return frozenset(oid for _, _, found in results for oid in found)


def objects_in(directory: Path, packs: Iterable[str]) -> frozenset[Oid]:
    found: set[Oid] = set()
    for name in packs:
        with PackIndex(directory / f"{name}.idx") as index:
            found.update(map(bytes.hex, index))
    return frozenset(found)


def survey(directory: Path, oids: Iterable[str]) -> tuple[frozenset[Oid], frozenset[Oid]]:
    """Which of `oids` are here, and which of those are trees, blobs or tags. Raises `Damaged`."""
    present, not_commits = set[Oid](), set[Oid]()
    if names := packs_in(directory):
        check_packs(directory, names)
        with naming_damage("a pack"):
            for name, index, found in _search(directory, names, set(oids)):
                present |= found
                not_commits.update(_not_commits(f"{directory}/{name}.pack", index, found))
    return frozenset(present), frozenset(not_commits)


def _not_commits(path: str, index: PackIndex, oids: Iterable[Oid]) -> Iterator[Oid]:
    types: dict[int, int] = {}
    with mapped(path) as pack:
        for oid in oids:
            if _final_type(index.offset_of(bytes.fromhex(oid)), pack, index, types) != _COMMIT:
                yield oid


def _search(
    directory: Path, packs: Iterable[str], absent: set[str]
) -> Iterator[tuple[str, PackIndex, set[Oid]]]:
    """Each object is found in one pack at most."""
    unread = set(packs)
    read = set()
    while absent and unread:
        read.add(name := unread.pop())
        try:
            index = PackIndex(f"{directory}/{name}.idx")
        except FileNotFoundError:  # A repack has put another in its place.
            unread = set(packs_in(directory)) - read
            continue
        with index:
            if len(index) < _ENTRIES_PER_LOOKUP * (len(absent) - 1):
                found = absent.intersection(map(bytes.hex, index))
            else:
                found = {oid for oid in absent if is_oid(oid) and bytes.fromhex(oid) in index}
            absent -= found
            if found:
                yield name, index, found


def base_of(offset: int, pack: mmap.mmap, index: PackIndex) -> int | None:
    """Where the base of the delta at `offset` starts, if it is a delta."""
    kind, at = _type_at(offset, pack), offset
    while pack[at] & 0x80:  # The size.
        at += 1
    if kind == _REF_DELTA:
        return index.offset_of(pack[at + 1 : at + 21])
    if kind != _OFS_DELTA:
        return None
    distance, byte = -1, 0x80
    while byte & 0x80:
        byte = pack[at := at + 1]
        distance = (distance + 1) << 7 | byte & 0x7F
    return offset - distance


def _final_type(offset: int, pack: mmap.mmap, index: PackIndex, types: dict[int, int]) -> int:
    """A delta has the type of its base. `types` remembers them by offset."""
    chain = []
    while offset not in types:
        chain.append(offset)
        types[offset] = _type_at(offset, pack)
        offset = base_of(offset, pack, index) or offset
    types.update(dict.fromkeys(chain, types[offset]))
    return types[offset]


def _type_at(offset: int, pack: mmap.mmap) -> int:
    return pack[offset] >> 4 & 7
