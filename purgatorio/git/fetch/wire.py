"""The client's side of git's upload-pack protocol, versions 0 and 2, without any I/O."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from dulwich.errors import GitProtocolError
from dulwich.protocol import Protocol, pkt_line

from purgatorio.nostr.nip34.address import Oid, is_oid
from purgatorio.text import printable

Read = Callable[[int], bytes]

MAX_ADVERTISEMENT_BYTES = 32 << 20

_FLUSH, _DELIMITER = b"0000", b"0001"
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


@dataclass(frozen=True, slots=True)
class Advertisement:
    tips: frozenset[Oid]
    branches_and_tags: frozenset[Oid]
    capabilities: frozenset[bytes]

    @property
    def serves_ancestors(self) -> bool:
        return b"allow-reachable-sha1-in-want" in self.capabilities


def read_advertisement(read: Read) -> Advertisement:
    protocol = _reader(read)
    if [line.strip() for line in _until_flush(protocol, 4096)] != [b"# service=git-upload-pack"]:
        raise GitProtocolError("the reply does not start like a list of refs")
    tips, branches_and_tags = set(), set()
    capabilities: list[bytes] = []
    for line in _until_flush(protocol, MAX_ADVERTISEMENT_BYTES):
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
    options = pkt_line(b"thin-pack\n") + pkt_line(b"ofs-delta\n")
    arguments = options + _lines("want", wants) + _lines("have", haves) + pkt_line(b"done\n")
    return pkt_line(b"command=fetch\n") + _DELIMITER + arguments + _FLUSH


def request_v0(wants: list[Oid], haves: Iterable[Oid], offered: frozenset[bytes]) -> bytes:
    chosen = [capability for capability in _USEFUL if capability in offered]
    first = pkt_line(b" ".join([b"want", wants[0].encode(), *chosen]) + b"\n")
    return first + _lines("want", wants[1:]) + _FLUSH + _lines("have", haves) + pkt_line(b"done\n")


def read_pack_v2(read: Read) -> Iterator[bytes]:
    """Raises before the first chunk is asked for if no pack follows."""
    protocol = _reader(read)
    section = _answer(protocol)
    if section.startswith(b"shallow-info"):
        # What the host lacks may be here already. If not, the quarantine says so.
        list(_until_flush(protocol, _MAX_SHALLOW_BYTES))
        section = _answer(protocol)
    if section.strip() != b"packfile":
        raise GitProtocolError("the reply has no pack")
    return _demultiplex(protocol, _answer(protocol))


def read_pack_v0(read: Read, offered: frozenset[bytes]) -> Iterator[bytes]:
    """Raises before the first chunk is asked for if no pack follows."""
    protocol = _reader(read)
    line = _answer(protocol)
    if not line.startswith((b"ACK", b"NAK")):
        raise GitProtocolError("the reply has no pack")
    # There is a line for each commit that we share, and a last one for `done`.
    for _ in range(_MAX_ACKNOWLEDGEMENTS):
        length = read(4)
        if length == b"PACK" and b"side-band-64k" not in offered:
            return _plain(length, read)
        line = _answer(_reader(_after(length, read)))
        if not line.startswith((b"ACK", b"NAK")):
            return _demultiplex(protocol, line)
    raise GitProtocolError("the reply has no pack")


def _reader(read: Read) -> Protocol:
    return Protocol(read, lambda _: None)


def _after(first: bytes, read: Read) -> Read:
    unread = [first]
    return lambda count: unread.pop() if unread else read(count)


def _answer(protocol: Protocol) -> bytes:
    line = protocol.read_pkt_line() or b""
    if line.startswith(b"ERR "):
        raise WantRefused(line[4:])
    return line


def _until_flush(protocol: Protocol, limit: int) -> Iterator[bytes]:
    for line in protocol.read_pkt_seq():
        limit -= len(line)
        if limit < 0:
            raise GitProtocolError("the list of refs is too long")
        yield line


def _plain(first: bytes, read: Read) -> Iterator[bytes]:
    yield first
    yield from iter(lambda: read(1 << 16), b"")


def _demultiplex(protocol: Protocol, line: bytes | None) -> Iterator[bytes]:
    while line is not None:
        if line[:1] == b"\x01":
            yield line[1:]
        elif line[:1] != b"\x02":
            raise GitProtocolError(line[1:].decode(errors="replace").strip() or "no pack came")
        line = protocol.read_pkt_line()


def _lines(verb: str, oids: Iterable[Oid]) -> bytes:
    return b"".join(pkt_line(f"{verb} {oid}\n".encode()) for oid in oids)
