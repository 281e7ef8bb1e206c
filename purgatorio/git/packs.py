"""What a directory of packs holds, read without a git process and without inflating anything."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from dulwich.object_format import SHA1
from dulwich.objects import Commit, ObjectID, RawObjectID
from dulwich.pack import OFS_DELTA, REF_DELTA, PackIndex, load_pack_index, take_msb_bytes

from purgatorio.errors import PurgatorioError
from purgatorio.nip34.address import Oid, is_oid
from purgatorio.text import printable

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
    except Exception as error:  # Dulwich has no one error for a damaged file.
        raise Damaged(f"{what} cannot be read: {printable(str(error))}") from None


def check_packs(directory: Path) -> None:
    """Notice a file that is cut short. Finding a flipped bit takes `verify`."""
    for name in packs_in(directory):
        with (
            suppress(FileNotFoundError),  # A repack has put another in its place.
            (directory / f"{name}.idx").open("rb") as index,
            (directory / f"{name}.pack").open("rb") as pack,
        ):
            # An index ends with its pack's checksum, and then its own.
            if not _ending(index, 40).startswith(_ending(pack, 20).ljust(20)):
                raise Damaged(f"{name} does not match its index")


def _ending(file: BinaryIO, length: int) -> bytes:
    file.seek(max(0, file.seek(0, os.SEEK_END) - length))
    return file.read()


def packs_in(directory: Path) -> frozenset[str]:
    """The names, without suffix, of the packs that have an index."""
    try:
        names = set(os.listdir(directory))
    except FileNotFoundError:
        return frozenset()
    indexed = (name.removesuffix(".idx") for name in names if name.endswith(".idx"))
    return frozenset(stem for stem in indexed if f"{stem}.pack" in names)


def objects_present(directory: Path, oids: Iterable[str]) -> frozenset[Oid]:
    """Packs alone count: a loose object has passed no check of its history."""
    with naming_damage("a pack index"):
        return frozenset(oid for _, _, found in _search(directory, oids) for oid in found)


@naming_damage("a pack")
def not_commits(directory: Path, oids: Iterable[Oid]) -> frozenset[Oid]:
    odd: set[Oid] = set()
    for name, index, found in _search(directory, oids):
        with (directory / f"{name}.pack").open("rb") as pack:
            types: dict[int, int] = {}
            for oid in found:
                offset = index.object_offset(ObjectID(oid.encode()))
                if _type_at(offset, pack, index, types) != Commit.type_num:
                    odd.add(oid)
    return frozenset(odd)


def _search(directory: Path, oids: Iterable[str]) -> Iterator[tuple[str, PackIndex, set[Oid]]]:
    """Each object is found in one pack at most."""
    unread = set(packs_in(directory))
    absent = set(oids) if unread else set()
    read = set()
    while absent and unread:
        read.add(name := unread.pop())
        try:
            index = load_pack_index(f"{directory}/{name}.idx", SHA1)
        except FileNotFoundError:  # A repack has put another in its place.
            unread = set(packs_in(directory)) - read
            continue
        with closing(index):
            if len(index) < _ENTRIES_PER_LOOKUP * (len(absent) - 1):
                found = absent.intersection(oid.decode() for oid in index)
            else:
                found = {oid for oid in absent if is_oid(oid) and _lists(index, oid)}
            absent -= found
            if found:
                yield name, index, found


def _lists(index: PackIndex, oid: Oid) -> bool:
    with suppress(KeyError):
        return bool(index.object_offset(ObjectID(oid.encode())))
    return False


def _type_at(offset: int, pack: BinaryIO, index: PackIndex, types: dict[int, int]) -> int:
    """A delta has the type of its base. `types` remembers them by offset."""
    chain = []
    while offset not in types:
        chain.append(offset)
        pack.seek(offset)
        types[offset] = take_msb_bytes(pack.read)[0][0] >> 4 & 7
        if types[offset] == REF_DELTA:
            offset = index.object_offset(RawObjectID(pack.read(20)))
        elif types[offset] == OFS_DELTA:
            distance = -1
            for byte in take_msb_bytes(pack.read)[0]:
                distance = (distance + 1) << 7 | byte & 0x7F
            offset -= distance
    types.update(dict.fromkeys(chain, types[offset]))
    return types[offset]
