"""Requests to one relay, each with a deadline, and repeated where its complaint allows."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

import aiohttp
import msgspec

from purgatorio.nostr.event import EventId
from purgatorio.nostr.filter import Filter
from purgatorio.nostr.negentropy import MESSAGE_BYTES, BadMessage, Initiator, Items, from_hex
from purgatorio.peers.backoff import wait_for
from purgatorio.peers.dial import Guard, explaining_failures
from purgatorio.peers.limits import Complaint, Declined, Limits, Pace, classify
from purgatorio.peers.link import Channel, Link
from purgatorio.peers.topics import RawFilter, has_long_value
from purgatorio.text import printable
from purgatorio.urls import Url

T = TypeVar("T")

MAX_NEEDED = 50_000

_CONNECT_SECONDS = 5.0
_PAGE_SECONDS = 300.0
_MAX_PAUSES = 5
_MAX_ROUNDS = 1000
_NO_ANSWER = "it did not answer in time"
_HEARTBEAT_SECONDS = 45.0
_GOODBYE_SECONDS = 0.2


@asynccontextmanager
async def dial(
    guard: Guard, url: Url, max_bytes: int
) -> AsyncIterator[aiohttp.ClientWebSocketResponse]:
    """Raises `ConnectionFailed`."""
    async with guard.session() as session:
        with explaining_failures():
            async with asyncio.timeout(_CONNECT_SECONDS):
                socket = await session.ws_connect(
                    str(url), heartbeat=_HEARTBEAT_SECONDS, max_msg_size=max_bytes
                )
        try:
            yield socket
        finally:
            with suppress(TimeoutError):
                async with asyncio.timeout(_GOODBYE_SECONDS):
                    await socket.close()


class Requester:
    def __init__(
        self,
        link: Link,
        limits: Limits,
        pace: Pace,
        wake: Callable[[], None],
        may_reconcile: bool,
    ) -> None:
        self.link = link
        self.limits = limits
        self._pace, self._waits = pace, pace.waits
        self._wake = wake
        self._notice = (-math.inf, "")
        self._speaks_negentropy: bool | None = None if may_reconcile else False

    @property
    def may_reconcile(self) -> bool:
        return self._speaks_negentropy is not False

    def on_notice(self, text: str) -> None:
        self._notice = (time.monotonic(), printable(text))
        if classify(text) is Complaint.TOO_FAST:
            self._pause()
        elif self._speaks_negentropy is None:
            for channel in self.link.channels.values():
                if not channel.filters:
                    channel.settle("NEG-ERR", text)

    async def watch(
        self, filters: list[RawFilter], on_closed: Callable[[Declined], None]
    ) -> Channel:
        """Open a live subscription. Raises `Declined`."""

        async def attempt() -> Channel:
            channel = self.link.open([Filter.parse(one) for one in filters])
            frame = ("REQ", channel.name, *({**one, "limit": 0} for one in filters))
            verb, text = await self._exchange(channel, frame, self._waits.glance)
            if verb not in ("EOSE", "silence"):
                await self.link.close(channel)
                raise self._declined(text, filters)
            channel.settle("EOSE")
            channel.on_closed = lambda text: on_closed(self._declined(text, filters))
            return channel

        return await self._insist(attempt, history=False)

    async def query(self, wanted: RawFilter) -> Channel:
        """Fetch one page. Its events have been judged when this returns. Raises `Declined`."""

        async def attempt() -> Channel:
            channel = self.link.open([Filter.parse(wanted)])
            channel.page = {}
            verb, text = await self._exchange(
                channel, ("REQ", channel.name, wanted), self._waits.idle
            )
            await self.link.close(channel)
            if verb != "EOSE":
                declined = self._declined(text, [wanted])
                # Paging goes on after a page that was cut off, and notes if that leads nowhere.
                if not channel.page:
                    raise declined
            return channel

        channel = await self._insist(attempt, history=True)
        await self.link.backlog.delivered()
        return channel

    async def reconcile(self, wanted: RawFilter, items: Items) -> list[EventId] | None:
        """The ids that the relay has and we lack; None if paging has to find them."""

        async def attempt() -> Initiator:
            room = self.limits.value_bytes // 2  # A message is sent as hex.
            initiator = Initiator(items, min(MESSAGE_BYTES, room))
            channel = self.link.open([])
            frame: tuple[object, ...] = (
                "NEG-OPEN",
                channel.name,
                wanted,
                initiator.opening().hex(),
            )
            expected = self._speaks_negentropy or self.limits.advertises_negentropy
            for _ in range(_MAX_ROUNDS):
                patience = self._waits.idle if expected else self._waits.glance
                verb, text = await self._exchange(channel, frame, patience)
                if verb != "NEG-MSG":
                    del self.link.channels[channel.name]
                    raise self._declined(text, [])
                try:
                    reply = await asyncio.to_thread(initiator.answer, from_hex(text))
                except BadMessage:
                    break
                expected = self._speaks_negentropy = True
                if reply is None or len(initiator.need) > MAX_NEEDED:
                    await self.link.close(channel, "NEG-CLOSE")
                    return initiator
                frame = ("NEG-MSG", channel.name, reply.hex())
            await self.link.close(channel, "NEG-CLOSE")
            raise Declined(Complaint.OTHER, "its negentropy is faulty")

        try:
            need = (await self._insist(attempt, history=True)).need
        except Declined:
            self._speaks_negentropy = False
            return None
        return [one.hex() for one in need] if len(need) <= MAX_NEEDED else None

    async def _exchange(
        self, channel: Channel, frame: tuple[object, ...], patience: float
    ) -> tuple[str, str]:
        """Send, and wait for the frame that answers, for as long as events keep coming."""
        if len(msgspec.json.encode(frame)) > self.limits.message_bytes:
            return "CLOSED", "blocked: the request is longer than it takes"
        channel.answer = None
        channel.answered.clear()
        sent = time.monotonic()
        await self.link.send(*frame)
        while time.monotonic() - sent < _PAGE_SECONDS:
            progress = len(channel.page or ())
            await wait_for(channel.answered, patience)
            if not channel.answered.is_set():
                # The answer may lie unread behind events that we are slow to judge.
                await self.link.backlog.delivered()
                await wait_for(channel.answered, 0.05)
            if channel.answered.is_set() or len(channel.page or ()) == progress:
                break
        noticed_at, notice = self._notice
        if channel.answer:
            return channel.answer
        return ("NOTICE", notice) if noticed_at >= sent else ("silence", _NO_ANSWER)

    async def _insist(self, attempt: Callable[[], Awaitable[T]], history: bool) -> T:
        pauses, has_authenticated = 0, False
        while True:
            while wait := self._pace.try_start(time.monotonic(), history):
                await asyncio.sleep(wait)
            try:
                return await attempt()
            except Declined as declined:
                pauses += 1
                if declined.complaint is Complaint.AUTH_REQUIRED and has_authenticated:
                    raise Declined(Complaint.FORBIDDEN, str(declined)) from None
                if declined.complaint is Complaint.AUTH_REQUIRED:
                    has_authenticated = True
                    await wait_for(self.link.authenticated, self._waits.glance)
                elif declined.complaint is not Complaint.TOO_FAST or pauses >= _MAX_PAUSES:
                    raise

    def _declined(self, text: str, filters: list[RawFilter]) -> Declined:
        """Learn from a refusal. A reconciliation has no `filters` to learn about."""
        complaint = Complaint.SILENT if text == _NO_ANSWER else classify(text)
        if not filters and "blocked:" in text:
            complaint = Complaint.OTHER  # "Too many records" is about size, not speed.
        elif complaint is Complaint.TOO_FAST:
            self._pause()
        elif complaint is Complaint.TOO_LARGE and any(map(has_long_value, filters)):
            complaint = Complaint.FORBIDDEN  # Asking less at a time would only slow the rest.
        elif filters and complaint is Complaint.TOO_LARGE:
            complaint = complaint if self.limits.ask_less(len(filters)) else Complaint.OTHER
        elif filters and complaint is Complaint.TOO_MANY_OPEN:
            shrunk = self.limits.open_fewer(len(self.link.channels))
            complaint = complaint if shrunk else Complaint.OTHER
        return Declined(complaint, printable(text) or "it gave no reason")

    def _pause(self) -> None:
        self._pace.complained(time.monotonic())
        self._wake()
