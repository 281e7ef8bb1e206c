"""The events that one relay has sent and that have not been judged yet."""

import asyncio
from collections.abc import Awaitable, Callable

from purgatorio.nostr.event import Event

MAX_EVENTS = 200
MAX_BYTES = 512 << 10


class Backlog:
    """While it is full the socket is not read, so the relay has to wait."""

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
        if len(self._events) >= MAX_EVENTS or self._bytes >= MAX_BYTES:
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
