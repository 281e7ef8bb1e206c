"""Negentropy (NIP-77): two sides find how their sets of events differ, in a few messages."""

import hashlib
from array import array
from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate

from purgatorio.nostr.negentropy_wire import (
    END,
    FINGERPRINT_BYTES,
    ID_BYTES,
    START,
    VERSION,
    Bound,
    Mode,
    Range,
    decode,
    encode,
    split_ids,
    varint,
)

Item = tuple[int, bytes]
"""An event's `created_at` and its 32-byte id."""

MESSAGE_BYTES = 60_000

_RESERVED_BYTES = 200
_BUCKETS = 16
_BLOCK = 64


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
            end = start + size + (bucket < larger)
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
