"""What is on its way to one client."""

import asyncio
import logging
import struct
from collections.abc import Iterable

import msgspec
from aiohttp import WSCloseCode
from aiohttp.abc import AbstractStreamWriter

from purgatorio.settings import KIB, MIB

log = logging.getLogger("purgatorio.relay")

MAX_UNREAD_BYTES = 8 * MIB

_TEXT_FRAME, _CLOSE_FRAME = 0x81, 0x88
_WRITE_BYTES = 192 * KIB  # A block of 256 KiB or more is slow to allocate.


class Outbox:
    """Sending never waits, and small frames from one turn of the event loop share a write.

    aiohttp's own `send_str` makes a system call per frame, and waits for a slow reader.
    """

    def __init__(
        self, transport: asyncio.Transport, writer: AbstractStreamWriter, patience: float
    ) -> None:
        self._transport = transport
        self._writer = writer
        self._patience = patience
        self._parts: list[bytes] = []
        self._gathered = 0

    def send(self, *frame: object) -> None:
        self.send_events(msgspec.json.encode(frame)[:-1], [b""])

    def send_events(self, opening: bytes, events: Iterable[bytes]) -> None:
        """Send a frame for each of `events`: `opening`, the JSON as it is, and a bracket."""
        parts = self._parts
        if not parts:
            asyncio.get_running_loop().call_soon(self.flush)
        around = len(opening) + 1
        for event in events:
            parts += (_header(around + len(event)), opening, event, b"]")
            self._gathered += around + len(event)
            if self._gathered > _WRITE_BYTES:
                self.flush()

    def flush(self) -> None:
        data, self._gathered = b"".join(self._parts), 0
        self._parts.clear()
        if not data or self._transport.is_closing():
            return
        if self._transport.get_write_buffer_size() > MAX_UNREAD_BYTES:
            self.cut_off()
        else:
            self._transport.write(data)

    async def drain(self) -> None:
        """Wait for the client to catch up. Raises `ConnectionError` if it is gone or stalls."""
        self.flush()
        if self._transport.get_write_buffer_size():
            try:
                async with asyncio.timeout(self._patience):
                    await self._writer.drain()
            except TimeoutError:
                self.cut_off()
        if self._transport.is_closing():
            raise ConnectionResetError

    def hang_up(self, reason: str) -> None:
        """Say why, in under 124 bytes, and wait neither for an answer nor for a slow reader."""
        self.flush()
        if not self._transport.is_closing():
            text = reason.encode()
            start = struct.pack("!BBH", _CLOSE_FRAME, 2 + len(text), WSCloseCode.POLICY_VIOLATION)
            self._transport.write(start + text)
        self._transport.abort()

    def cut_off(self) -> None:
        if not self._transport.is_closing():
            log.info("disconnected a client that does not read what it asked for")
        self._transport.abort()


def _header(length: int) -> bytes:
    if length < 126:
        return struct.pack("!BB", _TEXT_FRAME, length)
    if length < 1 << 16:
        return struct.pack("!BBH", _TEXT_FRAME, 126, length)
    return struct.pack("!BBQ", _TEXT_FRAME, 127, length)
