"""One git request and its response: the framing, and how long the client may dawdle."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from typing import TypeVar

from aiohttp import web
from aiohttp.http import HttpProcessingError
from dulwich.protocol import pkt_line

from purgatorio.errors import PurgatorioError
from purgatorio.server.gate import is_revoked
from purgatorio.settings import KIB, MIB
from purgatorio.text import printable
from purgatorio.web.clients import client_address

T = TypeVar("T")

MIN_BYTES_PER_SECOND = KIB
DAWDLING = 5.0, 16 * KIB
"""The patience, in seconds and bytes a second, with a client whose slot others want."""

_CHUNK_BYTES = 256 * KIB
_MOST_INFLATED_IN_VAIN = 32 * MIB

FLUSH = b"0000"
MAX_LENGTH = 65520
DATA, PROGRESS, FATAL = b"\1", b"\2", b"\3"

_BAND_BYTES = MAX_LENGTH - 5


class BadRequest(PurgatorioError):
    """The request does not follow the protocol."""


class Patience:
    """Waiting for the client uses it up, and bytes earn it back: a trickle ends like a stall."""

    def __init__(self, seconds: float, rate: int = MIN_BYTES_PER_SECOND) -> None:
        self.left = self._most = seconds
        self._rate = rate

    def record(self, waited: float, transferred: int) -> None:
        self.left = min(self._most, self.left - waited + transferred / self._rate)


class GitExchange:
    """Reading and writing raise `ConnectionError` once the client is gone, or has been dropped."""

    def __init__(self, request: web.Request, content_type: str, idle_seconds: float) -> None:
        self.request = request
        self.address = client_address(request)
        self.response = web.StreamResponse(
            headers={"Content-Type": content_type, "Cache-Control": "no-cache"}
        )
        self.is_dawdling = False
        self.when_dawdling: set[Callable[[], None]] = set()
        self._patience = Patience(idle_seconds)
        self._haste = Patience(*DAWDLING)
        self._credited = 0
        self._unread = memoryview(b"")

    @property
    def is_received(self) -> bool:
        return self.request.content.is_eof()

    async def read(self, most: int = _CHUNK_BYTES) -> bytes:
        """The next bytes of the decoded body; none at its end."""
        if not self._unread:
            try:
                chunk = await self._wait(self.request.content.read(_CHUNK_BYTES))
            except (web.RequestPayloadError, HttpProcessingError):
                raise BadRequest("the request's body is cut short or wrongly encoded") from None
            on_the_wire = self.request.content.total_raw_bytes if chunk else self._credited
            self._record(0, on_the_wire - self._credited)
            self._credited = on_the_wire
            self._unread = memoryview(chunk)
            await asyncio.sleep(0)  # A compressed body can yield much without ever waiting.
        taken, self._unread = self._unread[:most], self._unread[most:]
        return bytes(taken)

    async def read_exactly(self, length: int) -> bytes:
        found = bytearray()
        while len(found) < length:
            if not (chunk := await self.read(length - len(found))):
                raise BadRequest("the request ends in the middle of its commands")
            found += chunk
        return bytes(found)

    async def skip(self, most: int) -> None:
        """Read to the end: git shows no answer until it has sent everything."""
        if "Content-Encoding" in self.request.headers:
            most = min(most, _MOST_INFLATED_IN_VAIN)
        try:
            while most > 0 and (chunk := await self.read()):
                most -= len(chunk)
        except BadRequest:
            self.response.force_close()

    async def write(self, data: bytes) -> None:
        if is_revoked(self.request):
            self.drop()
            raise ConnectionResetError("its token was revoked")
        await self.response.prepare(self.request)
        if self.request.method != "HEAD":
            await self._wait(self.response.write(data))
            self._record(0, len(data))

    async def finish(self, data: bytes = b"") -> None:
        if not self.response.prepared:
            self.response.content_length = len(data)
            await self.response.prepare(self.request)
        await self._wait(self.response.write_eof(b"" if self.request.method == "HEAD" else data))

    def drop(self) -> None:
        if self.request.transport:
            self.request.transport.abort()

    async def _wait(self, step: Awaitable[T]) -> T:
        loop = asyncio.get_running_loop()
        began, timer = loop.time(), loop.call_later(self._haste.left, self._dawdle)
        try:
            async with asyncio.timeout(self._patience.left):
                return await step
        except OSError as error:
            self.drop()
            # The quarantine would take a `BrokenPipeError` to be about its pipe to git.
            raise ConnectionResetError(str(error) or "stalled (client-idle-seconds)") from None
        finally:
            timer.cancel()
            self.is_dawdling = False
            self._record(loop.time() - began, 0)

    def _dawdle(self) -> None:
        self.is_dawdling = True
        for notify in self.when_dawdling:
            notify()

    def _record(self, waited: float, transferred: int) -> None:
        self._patience.record(waited, transferred)
        self._haste.record(waited, transferred)
        self._haste.left = max(0, self._haste.left)  # A stall that is over is forgiven.


def line(text: str) -> bytes:
    return pkt_line(f"{text}\n".encode(errors="surrogateescape"))


def banded(band: bytes, payload: bytes) -> bytes:
    starts = range(0, len(payload), _BAND_BYTES)
    return b"".join(pkt_line(band + payload[start : start + _BAND_BYTES]) for start in starts)


def worded(reason: str) -> str:
    """ngit takes "not found" in any error to mean that there is no such repository."""
    return re.sub("(?i)not found", "missing", printable(reason, 4000))


def failure(reason: str, side_band: bool = False) -> bytes:
    """An error that clients treat as fatal. Some take a ref's `ng` alone for success."""
    text = worded(reason)
    return banded(FATAL, f"{text}\n".encode()) + FLUSH if side_band else line(f"ERR {text}")
