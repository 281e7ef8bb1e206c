"""Looking objects up in a pack's index, of version 2.

Dulwich unpacks the whole fan-out table on opening, which takes far longer than our few lookups.
"""

import mmap
import os
from bisect import bisect_left
from collections.abc import Iterator
from typing import Self

_MAGIC = b"\xfftOc\0\0\0\2"
_NAMES = len(_MAGIC) + 256 * 4
_CHECKSUM_BYTES = 40
_LARGE = 1 << 31


def mapped(path: str | os.PathLike[str]) -> mmap.mmap:
    with open(path, "rb", buffering=0) as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


class PackIndex:
    """Raises `ValueError` if the file is cut short, or is no such index."""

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
