"""Negentropy (NIP-77): two sides find how their sets of events differ, in a few messages."""

import hashlib
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from enum import IntEnum
from itertools import accumulate

from msgspec import Struct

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

Item = tuple[int, bytes]
"""An event's `created_at` and its 32-byte id."""

MESSAGE_BYTES = 60_000

_RESERVED_BYTES = 200
_BUCKETS = 16
_BLOCK = 64


class BadMessage(PurgatorioError):
    """A negentropy message cannot be decoded."""


class Mode(IntEnum):
    SKIP = 0
    FINGERPRINT = 1
    IDS = 2


class Range(Struct, frozen=True):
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
    cursor, time = _Cursor(message), 0
    for _ in range(MAX_RANGES):
        if cursor.is_done():
            return
        step = cursor.varint()
        time = INFINITY if step == 0 else min(INFINITY, time + step - 1)
        if (length := cursor.varint()) > ID_BYTES:
            raise BadMessage("a bound is longer than an id")
        bound = (time, cursor.take(length))
        match cursor.varint():
            case Mode.SKIP:
                yield Range(bound, Mode.SKIP)
            case Mode.FINGERPRINT:
                yield Range(bound, Mode.FINGERPRINT, cursor.take(FINGERPRINT_BYTES))
            case Mode.IDS:
                yield Range(bound, Mode.IDS, cursor.take(cursor.varint() * ID_BYTES))
            case mode:
                raise BadMessage(f"a range has the unknown mode {mode}")
    if not cursor.is_done():
        raise BadMessage(f"the message has more than {MAX_RANGES} ranges")


def from_hex(text: object) -> bytes:
    try:
        if isinstance(text, str):
            return bytes.fromhex(text)
    except ValueError:
        pass
    raise BadMessage("the message is not in hex")


class _Cursor:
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


class Items:
    """A sorted snapshot, at 40 bytes an item."""

    def __init__(self, items: Iterable[Item]) -> None:
        ordered = sorted(items)
        self._times = array("Q", (time for time, _ in ordered))
        self._ids = b"".join(event_id for _, event_id in ordered)
        # Running sums make a fingerprint cheap, however wide its range.
        blocks = (self._sum(start, start + _BLOCK) for start in range(0, len(ordered), _BLOCK))
        self._sums = list(accumulate(blocks, initial=0))

    def __len__(self) -> int:
        return len(self._times)

    def __getitem__(self, index: int) -> Item:
        return self._times[index], self.ids(index, index + 1)

    def ids(self, start: int, stop: int) -> bytes:
        return self._ids[start * ID_BYTES : stop * ID_BYTES]

    def fingerprint(self, start: int, stop: int) -> bytes:
        total = (self._sum_before(stop) - self._sum_before(start)) % 2**256
        hashed = total.to_bytes(ID_BYTES, "little") + varint(stop - start)
        return hashlib.sha256(hashed).digest()[:FINGERPRINT_BYTES]

    def describe(self, start: int, stop: int, bound: Bound) -> list[Range]:
        if stop - start < 2 * _BUCKETS:
            return [Range(bound, Mode.IDS, self.ids(start, stop))]
        size, larger = divmod(stop - start, _BUCKETS)
        ranges = []
        for bucket in range(_BUCKETS):
            end = start + size + (1 if bucket < larger else 0)
            upper = bound if end == stop else self._bound_before(end)
            ranges.append(Range(upper, Mode.FINGERPRINT, self.fingerprint(start, end)))
            start = end
        return ranges

    def _bound_before(self, index: int) -> Bound:
        (earlier, last_id), (time, next_id) = self[index - 1], self[index]
        if earlier != time:
            return time, b""
        shared = next((at for at in range(ID_BYTES) if last_id[at] != next_id[at]), ID_BYTES)
        return time, next_id[: shared + 1]

    def _sum_before(self, index: int) -> int:
        block = index // _BLOCK
        return self._sums[block] + self._sum(block * _BLOCK, index)

    def _sum(self, start: int, stop: int) -> int:
        return sum(int.from_bytes(one, "little") for one in split_ids(self.ids(start, stop)))


class Initiator:
    """Learns which ids the other side has and we lack."""

    def __init__(self, items: Items, limit: int = MESSAGE_BYTES) -> None:
        self.need: set[bytes] = set()
        self._items = items
        self._limit = limit

    def opening(self) -> bytes:
        return VERSION + encode(self._items.describe(0, len(self._items), END))

    def answer(self, message: bytes) -> bytes | None:
        """Return the next message, or None when all is known. Raises `BadMessage`."""
        reply = _reconcile(self._items, message, self._limit, self)
        return None if reply == VERSION else reply

    def compare(self, own: bytes, other: bytes) -> None:
        self.need |= set(split_ids(other)).difference(split_ids(own))


def respond(items: Items, message: bytes, limit: int = MESSAGE_BYTES) -> bytes:
    """The responder's answer. Raises `BadMessage`."""
    if message and 0x60 <= message[0] <= 0x6F and message[:1] != VERSION:
        return VERSION
    return _reconcile(items, message, limit, None)


def _reconcile(items: Items, message: bytes, limit: int, initiator: Initiator | None) -> bytes:
    reply = bytearray(VERSION)
    written, skipped, stop = START, None, 0
    for received in decode(message):
        # A prefix sorts before every id that starts with it, as if padded with zeros.
        start, stop = stop, bisect_left(items, received.bound, stop)
        room = limit - _RESERVED_BYTES - len(reply)
        ranges, fitting = [], stop
        if received.mode is Mode.FINGERPRINT and received.payload != items.fingerprint(start, stop):
            ranges = items.describe(start, stop, received.bound)
        elif received.mode is Mode.IDS and initiator:
            initiator.compare(items.ids(start, stop), received.payload)
        elif received.mode is Mode.IDS:
            fitting = min(stop, start + max(0, room - _RESERVED_BYTES) // ID_BYTES)
            bound = received.bound if fitting == stop else items[fitting]
            ranges = [Range(bound, Mode.IDS, items.ids(start, fitting))]
        if not ranges:
            skipped = received.bound
            continue

        if skipped:
            reply += encode([Range(skipped, Mode.SKIP)], written)
            written, skipped = skipped, None
        output = encode(ranges, written)
        if fits := len(output) <= room:
            reply += output
            written, start = ranges[-1].bound, fitting
        if not fits or fitting < stop:
            rest = Range(END, Mode.FINGERPRINT, items.fingerprint(start, len(items)))
            reply += encode([rest], written)
            break
    return bytes(reply)
