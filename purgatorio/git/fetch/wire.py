"""The client's side of git's upload-pack protocol, versions 0 and 2, without any I/O.

Dulwich's reader of lines is slow to import, and a host sends dozens of lines of progress.
"""

import re
from collections.abc import Callable, Iterable, Iterator

from dulwich.errors import GitProtocolError
from msgspec import Struct

from purgatorio.nostr.nip34.address import Oid, is_oid
from purgatorio.text import printable

Read = Callable[[int], bytes]

MAX_ADVERTISEMENT_BYTES = 32 << 20

_FLUSH, _DELIMITER = b"0000", b"0001"
_LENGTH = re.compile(rb"[0-9a-fA-F]{4}")
# We do not negotiate, but Azure DevOps refuses a client that does not offer to.
_USEFUL = (b"multi_ack_detailed", b"side-band-64k", b"thin-pack", b"ofs-delta")
_MAX_ACKNOWLEDGEMENTS = 1024
_MAX_SHALLOW_BYTES = 1 << 20


class WantRefused(Exception):
    """The host will not send one of the objects, and so sends none."""

    def __init__(self, message: bytes) -> None:
        text = message.decode(errors="replace")
        super().__init__(printable(text.strip()))
        named = re.search(r"\b[0-9a-f]{40}\b", text)
        self.oid = named[0] if named else None


class Advertisement(Struct, frozen=True):
    tips: frozenset[Oid]
    branches_and_tags: frozenset[Oid]
    capabilities: frozenset[bytes]

    @property
    def serves_ancestors(self) -> bool:
        return b"allow-reachable-sha1-in-want" in self.capabilities


def read_advertisement(read: Read) -> Advertisement:
    if [line.strip() for line in _until_flush(read, 4096)] != [b"# service=git-upload-pack"]:
        raise GitProtocolError("the reply does not start like a list of refs")
    tips, branches_and_tags = set(), set()
    capabilities: list[bytes] = []
    for line in _until_flush(read, MAX_ADVERTISEMENT_BYTES):
        if line.startswith(b"ERR "):
            raise GitProtocolError(line[4:].decode(errors="replace"))
        if b"\0" in line:
            line, _, offered = line.partition(b"\0")
            capabilities = offered.split()
        oid, _, name = line.decode(errors="replace").rstrip("\n").partition(" ")
        if is_oid(oid) and not name.endswith("^{}"):
            tips.add(oid)
            if name.startswith(("refs/heads/", "refs/tags/")):
                branches_and_tags.add(oid)
    return Advertisement(frozenset(tips), frozenset(branches_and_tags), frozenset(capabilities))


def is_dumb_listing(start: bytes) -> bool:
    """Whether a reply starts like the plain file that `git update-server-info` writes."""
    return re.match(rb"[0-9a-f]{40}\trefs/", start) is not None


def request_v2(wants: Iterable[Oid], haves: Iterable[Oid]) -> bytes:
    """A whole fetch in one request: saying `done` at once skips negotiation."""
    options = _pkt_line(b"thin-pack\n") + _pkt_line(b"ofs-delta\n")
    arguments = options + _lines("want", wants) + _lines("have", haves) + _pkt_line(b"done\n")
    return _pkt_line(b"command=fetch\n") + _DELIMITER + arguments + _FLUSH


def request_v0(wants: list[Oid], haves: Iterable[Oid], offered: frozenset[bytes]) -> bytes:
    chosen = [capability for capability in _USEFUL if capability in offered]
    first = _pkt_line(b" ".join([b"want", wants[0].encode(), *chosen]) + b"\n")
    return first + _lines("want", wants[1:]) + _FLUSH + _lines("have", haves) + _pkt_line(b"done\n")


def read_pack_v2(read: Read) -> Iterator[bytes]:
    """Raises before the first chunk is asked for if no pack follows."""
    section = _answer(read)
    if section.startswith(b"shallow-info"):
        # What the host lacks may be here already. If not, the quarantine says so.
        list(_until_flush(read, _MAX_SHALLOW_BYTES))
        section = _answer(read)
    if section.strip() != b"packfile":
        raise GitProtocolError("the reply has no pack")
    return _demultiplex(read, _answer(read))


def read_pack_v0(read: Read, offered: frozenset[bytes]) -> Iterator[bytes]:
    """Raises before the first chunk is asked for if no pack follows."""
    line = _answer(read)
    if not line.startswith((b"ACK", b"NAK")):
        raise GitProtocolError("the reply has no pack")
    # There is a line for each commit that we share, and a last one for `done`.
    for _ in range(_MAX_ACKNOWLEDGEMENTS):
        length = read(4)
        if length == b"PACK" and b"side-band-64k" not in offered:
            return _plain(length, read)
        line = _answer(read, length)
        if not line.startswith((b"ACK", b"NAK")):
            return _demultiplex(read, line)
    raise GitProtocolError("the reply has no pack")


def _pkt_line(text: bytes) -> bytes:
    return b"%04x%s" % (len(text) + 4, text)


def _read_line(read: Read, length: bytes | None = None) -> bytes | None:
    """None ends a section. `length` is the line's first four bytes, if those have been read."""
    length = length or read(4)
    if length in (_FLUSH, _DELIMITER):
        return None
    if not length:
        raise GitProtocolError("the reply ends too early")
    if not _LENGTH.fullmatch(length) or (size := int(length, 16) - 4) < 0:
        raise GitProtocolError("the reply is not in git's protocol")
    if len(line := read(size)) < size:
        raise GitProtocolError("the reply ends too early")
    return line


def _answer(read: Read, length: bytes | None = None) -> bytes:
    line = _read_line(read, length) or b""
    if line.startswith(b"ERR "):
        raise WantRefused(line[4:])
    return line


def _until_flush(read: Read, limit: int) -> Iterator[bytes]:
    while line := _read_line(read):
        limit -= len(line)
        if limit < 0:
            raise GitProtocolError("the list of refs is too long")
        yield line


def _plain(first: bytes, read: Read) -> Iterator[bytes]:
    yield first
    yield from iter(lambda: read(1 << 16), b"")


def _demultiplex(read: Read, line: bytes | None) -> Iterator[bytes]:
    while line is not None:
        if line[:1] == b"\x01":
            yield line[1:]
        elif line[:1] != b"\x02":
            raise GitProtocolError(line[1:].decode(errors="replace").strip() or "no pack came")
        line = _read_line(read)


def _lines(verb: str, oids: Iterable[Oid]) -> bytes:
    return b"".join(_pkt_line(f"{verb} {oid}\n".encode()) for oid in oids)
