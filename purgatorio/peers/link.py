"""One open WebSocket to a relay: frames out, and each answer to whoever waits for it."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field

import aiohttp
import msgspec

from purgatorio.errors import Refused
from purgatorio.nostr import kinds
from purgatorio.nostr.event import LARGE_BYTES, Event, EventId
from purgatorio.nostr.filter import Filter
from purgatorio.nostr.keys import Signer
from purgatorio.peers.backoff import wait_for
from purgatorio.peers.dial import ConnectionFailed, explaining_failures
from purgatorio.peers.limits import MAX_PAGE
from purgatorio.text import printable
from purgatorio.urls import Url

_ADMISSION_SECONDS = 5.0
_MAX_CHALLENGES = 10
_LONGEST_CHALLENGE = 1000
_FRAMES_PER_TURN = 50
_FRAME = msgspec.json.Decoder(list[msgspec.Raw])
_TEXT = msgspec.json.Decoder(str)
_CLOSED = (aiohttp.WSMsgType.CLOSE, aiohttp.WSMsgType.CLOSING, aiohttp.WSMsgType.CLOSED)

_BACKLOG_EVENTS = 200
_BACKLOG_BYTES = 512 << 10


class Backlog:
    """The events that one relay has sent and that have not been judged yet.

    While it is full the socket is not read, so the relay has to wait.
    """

    def __init__(self, deliver: Callable[[list[Event]], Awaitable[None]]) -> None:
        self._deliver = deliver
        self._events: list[Event] = []
        self._bytes = 0
        self._arrived = asyncio.Event()
        self._next_delivered = asyncio.Event()
        self._last_delivered = asyncio.Event()
        self._last_delivered.set()

    async def put(self, event: Event, size: int) -> None:
        self._events.append(event)
        self._bytes += size
        self._last_delivered = self._next_delivered
        self._arrived.set()
        if len(self._events) >= _BACKLOG_EVENTS or self._bytes >= _BACKLOG_BYTES:
            await self.delivered()

    async def delivered(self) -> None:
        """Wait for all that has been put so far."""
        await self._last_delivered.wait()

    async def run(self) -> None:
        while True:
            await self._arrived.wait()
            self._arrived.clear()
            events, self._events, self._bytes = self._events, [], 0
            done, self._next_delivered = self._next_delivered, asyncio.Event()
            await self._deliver(events)
            done.set()


@dataclass(slots=True)
class Channel:
    """A subscription or a reconciliation."""

    name: str
    filters: list[Filter]
    page: dict[EventId, int] | None = None
    """If given, the `created_at` of each event that came."""
    strays: int = 0
    """Events that it had not asked for."""
    answer: tuple[str, str] | None = None
    """The type and the text of the frame that ended the wait."""
    answered: asyncio.Event = field(default_factory=asyncio.Event)
    on_closed: Callable[[str], None] | None = None

    def settle(self, verb: str, text: str = "") -> None:
        if self.answer is None:
            self.answer = (verb, text)
            self.answered.set()
        elif verb == "CLOSED" and self.on_closed:
            self.on_closed(text)
        elif verb == "CLOSED" and self.page is None:
            self.answer = (verb, text)  # It ended before its opener had a turn.


class NotLetIn(ConnectionFailed):
    """A private relay has turned our AUTH down."""


class MessageTooLong(ConnectionFailed):
    """The relay has hung up over a message of at most `size` bytes."""

    def __init__(self, size: int) -> None:
        super().__init__("it hung up because a request was too long")
        self.size = size


class Link:
    def __init__(
        self,
        socket: aiohttp.ClientWebSocketResponse,
        url: Url,
        key: Signer,
        backlog: Backlog,
        room_for_large: asyncio.Semaphore,
    ) -> None:
        self.channels: dict[str, Channel] = {}
        self.backlog = backlog
        self.authenticated = asyncio.Event()
        """Set once the relay has answered our AUTH, either way."""
        self._refusal: str | None = None
        """What it said, if it has turned our AUTH down."""
        self._socket = socket
        self._url = url
        self._key = key
        self._room_for_large = room_for_large
        self._names = map(str, itertools.count(1))
        self._challenges = self._longest_sent = 0

    def open(self, filters: list[Filter]) -> Channel:
        name = next(self._names)
        self.channels[name] = Channel(name, filters)
        return self.channels[name]

    async def close(self, channel: Channel, verb: str = "CLOSE") -> None:
        if self.channels.pop(channel.name, None):
            await self.send(verb, channel.name)

    async def send(self, *frame: object) -> None:
        text = msgspec.json.encode(frame)
        self._longest_sent = max(self._longest_sent, len(text))
        with explaining_failures():
            await self._socket.send_frame(text, aiohttp.WSMsgType.TEXT)

    async def read(self, on_notice: Callable[[str], None]) -> None:
        """Raises `ConnectionFailed` when the connection ends."""
        for count in itertools.count(1):
            message = await self._socket.receive()
            if message.type is aiohttp.WSMsgType.ERROR:
                raise ConnectionFailed(printable(f"the connection broke: {message.data}"))
            if message.type in _CLOSED and message.data == aiohttp.WSCloseCode.MESSAGE_TOO_BIG:
                raise MessageTooLong(self._longest_sent)
            if message.type in _CLOSED:
                refused = self._refused()
                raise NotLetIn(refused) if refused else ConnectionFailed("it closed the connection")
            with suppress(msgspec.DecodeError, UnicodeError, RecursionError, IndexError):
                await self._hear(_FRAME.decode(message.data), on_notice)
            if count % _FRAMES_PER_TURN == 0:
                await asyncio.sleep(0)  # Buffered frames are read without yielding.

    async def be_let_in(self) -> None:
        """A private relay challenges us unasked, and refuses whatever comes before the answer."""
        await wait_for(self.authenticated, _ADMISSION_SECONDS)
        if refused := self._refused():
            raise NotLetIn(refused)

    def _refused(self) -> str | None:
        return None if self._refusal is None else f"it refuses {self._key.npub}: {self._refusal}"

    async def _hear(self, frame: list[msgspec.Raw], on_notice: Callable[[str], None]) -> None:
        verb, subject = _TEXT.decode(frame[0]), _TEXT.decode(frame[1])
        if verb == "NOTICE":
            on_notice(subject)
        elif verb == "AUTH":
            await self._authenticate(subject)
        elif verb == "OK":  # We publish nothing else.
            self.authenticated.set()
            self._refusal = (
                None if bytes(frame[2]) == b"true" else printable(_TEXT.decode(frame[3]))
            )
        elif channel := self.channels.get(subject):
            if verb == "EVENT" and len(frame[2]) < LARGE_BYTES:
                await self._receive(channel, frame[2])
            elif verb == "EVENT":
                async with self._room_for_large:
                    await self._receive(channel, frame[2])
                    await self.backlog.delivered()
            elif verb in ("EOSE", "CLOSED", "NEG-MSG", "NEG-ERR"):
                has_text = verb != "EOSE" and len(frame) > 2
                channel.settle(verb, _TEXT.decode(frame[2]) if has_text else "")

    async def _receive(self, channel: Channel, raw: msgspec.Raw) -> None:
        event = None
        with suppress(Refused):
            event = Event.from_json(raw)
        if not (event and len(event.id) == 64 and any(f.matches(event) for f in channel.filters)):
            channel.strays += 1
            return
        if channel.page is not None and channel.answer is None:
            channel.page[event.id] = event.created_at
            if len(channel.page) >= MAX_PAGE:
                channel.settle("EOSE")
        await self.backlog.put(event, len(raw))

    async def _authenticate(self, challenge: str) -> None:
        self._challenges += 1
        if self._challenges <= _MAX_CHALLENGES and len(challenge) <= _LONGEST_CHALLENGE:
            self.authenticated.clear()
            tags = [("relay", str(self._url)), ("challenge", challenge)]
            await self.send("AUTH", self._key.sign(kinds.AUTH, tags))
