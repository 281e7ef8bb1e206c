"""The bytes of negentropy version 1, the set reconciliation of NIP-77."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

from purgatorio.errors import PurgatorioError

VERSION = b"\x61"
INFINITY = 2**64 - 1
ID_BYTES = 32
FINGERPRINT_BYTES = 16
MAX_RANGES = 50_000

Bound = tuple[int, bytes]
"""A time and the first bytes of an id."""

START: Bound = (0, b"")
END: Bound = (INFINITY, b"")

_LONGEST_VARINT = 10


class BadMessage(PurgatorioError):
    """A negentropy message cannot be decoded."""


class Mode(IntEnum):
    SKIP = 0
    FINGERPRINT = 1
    IDS = 2


@dataclass(frozen=True, slots=True)
class Range:
    """From the bound before it up to, but without, its own."""

    bound: Bound
    mode: Mode
    payload: bytes = b""
    """A fingerprint, or ids end to end."""


def varint(number: int) -> bytes:
    groups = [number & 0x7F]
    while number := number >> 7:
        groups.append(number & 0x7F | 0x80)
    return bytes(reversed(groups))


def split_ids(joined: bytes) -> list[bytes]:
    return [joined[at : at + ID_BYTES] for at in range(0, len(joined), ID_BYTES)]


def encode(ranges: list[Range], previous: Bound = START) -> bytes:
    """Part of a message: `ranges` as they are written after the bound `previous`."""
    parts = []
    for one in ranges:
        time, prefix = one.bound
        parts += [varint(0 if time == INFINITY else 1 + time - previous[0]), varint(len(prefix))]
        parts += [prefix, varint(one.mode)]
        if one.mode is Mode.IDS:
            parts.append(varint(len(one.payload) // ID_BYTES))
        parts.append(one.payload)
        previous = one.bound
    return b"".join(parts)


def decode(message: bytes) -> Iterator[Range]:
    if message[:1] != VERSION:
        raise BadMessage("not a message of negentropy version 1")
    reader, time = _Reader(message), 0
    for _ in range(MAX_RANGES):
        if reader.is_done():
            return
        step = reader.varint()
        time = INFINITY if step == 0 else min(INFINITY, time + step - 1)
        if (length := reader.varint()) > ID_BYTES:
            raise BadMessage("a bound is longer than an id")
        bound = (time, reader.take(length))
        match reader.varint():
            case Mode.SKIP:
                yield Range(bound, Mode.SKIP)
            case Mode.FINGERPRINT:
                yield Range(bound, Mode.FINGERPRINT, reader.take(FINGERPRINT_BYTES))
            case Mode.IDS:
                yield Range(bound, Mode.IDS, reader.take(reader.varint() * ID_BYTES))
            case mode:
                raise BadMessage(f"a range has the unknown mode {mode}")
    if not reader.is_done():
        raise BadMessage(f"the message has more than {MAX_RANGES} ranges")


def from_hex(text: object) -> bytes:
    try:
        if isinstance(text, str):
            return bytes.fromhex(text)
    except ValueError:
        pass
    raise BadMessage("the message is not in hex")


class _Reader:
    def __init__(self, message: bytes) -> None:
        self._message = message
        self._at = len(VERSION)

    def is_done(self) -> bool:
        return self._at == len(self._message)

    def take(self, count: int) -> bytes:
        start, self._at = self._at, self._at + count
        if self._at > len(self._message):
            raise BadMessage("the message is cut short")
        return self._message[start : self._at]

    def varint(self) -> int:
        number = 0
        for _ in range(_LONGEST_VARINT):
            (byte,) = self.take(1)
            number = number << 7 | byte & 0x7F
            if byte < 0x80:
                return number
        raise BadMessage("a number is too long")
