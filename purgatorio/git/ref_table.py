"""The lines of a `packed-refs` file. They are sorted, so only those that matter are parsed."""

from bisect import bisect_left
from collections.abc import Mapping
from itertools import pairwise
from typing import Self

from msgspec import Struct

from purgatorio.git.packs import Damaged
from purgatorio.nostr.nip34.address import Oid, is_oid

_HEADER = b"# pack-refs with: sorted \n"
_NAME = slice(41, -1)


class RefTable(Struct, frozen=True):
    lines: list[bytes]
    """Each is an object id, a space, a name and a newline."""

    @classmethod
    def read(cls, content: bytes) -> Self | None:
        """None if somebody else has written the file."""
        is_ours = content.startswith(_HEADER) and content.endswith(b"\n")
        return cls(content.splitlines(keepends=True)[1:]) if is_ours else None

    @classmethod
    def of(cls, refs: Mapping[str, Oid]) -> Self:
        return cls(sorted((_line(*ref) for ref in refs.items()), key=lambda line: line[_NAME]))

    def __bytes__(self) -> bytes:
        return b"".join([_HEADER, *self.lines])

    def everything(self) -> dict[str, Oid]:
        """Raises `Damaged` if the lines are out of order, since a search would miss some."""
        if any(line[_NAME] >= following[_NAME] for line, following in pairwise(self.lines)):
            raise Damaged("packed-refs is out of order")
        return dict(map(_parsed, self.lines))

    def under(self, prefix: str) -> dict[str, Oid]:
        start = _encoded(prefix)
        return dict(map(_parsed, self.lines[self._place(start) : self._place(start + b"\xff\xff")]))

    def oids(self) -> set[Oid]:
        return {line[:40].decode(errors="replace") for line in self.lines}

    def get(self, name: str) -> Oid | None:
        return next((_parsed(line)[1] for line in self.lines[self._span(name)]), None)

    def set(self, name: str, oid: Oid | None) -> None:
        self.lines[self._span(name)] = [_line(name, oid)] if oid else []

    def _span(self, name: str) -> slice:
        return slice(self._place(_encoded(name)), self._place(_encoded(name) + b"\0"))

    def _place(self, name: bytes) -> int:
        return bisect_left(self.lines, name, key=lambda line: line[_NAME])


def _line(name: str, oid: Oid) -> bytes:
    return _encoded(f"{oid} {name}\n")


def _parsed(line: bytes) -> tuple[str, Oid]:
    oid, _, name = line[:-1].decode(errors="surrogateescape").partition(" ")
    if not is_oid(oid):
        raise Damaged("packed-refs cannot be read")
    return name, oid


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
