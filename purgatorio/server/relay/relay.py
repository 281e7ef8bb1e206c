"""Accepts WebSocket connections, and passes released events to their subscribers."""

import asyncio
import logging
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Literal

from aiohttp import WSCloseCode, WSMsgType, web

from purgatorio.actors.system import System
from purgatorio.nostr.event import Event
from purgatorio.nostr.filter import FilterIndex
from purgatorio.server.gate import Door
from purgatorio.server.members import Members
from purgatorio.server.relay.frames import Connection
from purgatorio.server.relay.outbox import Outbox
from purgatorio.server.relay.publishing import Submissions
from purgatorio.server.relay.querying import LiveQuery, Readers
from purgatorio.server.relay.rates import Allowance, EventRates
from purgatorio.web.clients import Traffic, client_address

log = logging.getLogger("purgatorio.relay")

_PING_SECONDS = 120.0
_GOODBYE_SECONDS = 0.5
_WORK_PER_TURN = 128
_BYTES_PER_WORK = 8192

_Socket = web.WebSocketResponse[Literal[False]]


class Relay:
    def __init__(self, system: System, traffic: Traffic, members: Members) -> None:
        self._members = members
        self._rates = EventRates(lambda: system.settings.events_per_minute)
        self._system = system
        self._traffic = traffic
        self._connections: dict[Connection, _Socket] = {}
        self._live = FilterIndex[LiveQuery]()
        self._submissions = Submissions(system)
        self._is_draining = False
        self._readers = Readers(system)
        traffic.connections, traffic.subscriptions = self._connections, self._live

    async def close(self) -> None:
        await asyncio.to_thread(self._readers.close)

    async def connect(self, request: web.Request) -> web.StreamResponse:
        settings = self._system.settings
        socket: _Socket = web.WebSocketResponse(
            heartbeat=_PING_SECONDS,
            compress=False,  # The outbox writes its own frames.
            max_msg_size=settings.max_message_bytes + 1,
            decode_text=False,
        )
        writer = await socket.prepare(request)
        if (transport := request.transport) is None:
            return socket
        outbox = Outbox(transport, writer, settings.client_idle_seconds)
        address = client_address(request)
        read = partial(self._readers.run, address)
        allowance = Allowance(self._rates, address, time.monotonic())
        door = Door(self._members, outbox.hang_up) if settings.private else None
        connection = Connection(
            settings, self._submissions, self._live, read, outbox, self._traffic, allowance, door
        )
        self._connections[connection] = socket
        try:
            with suppress(ConnectionError):
                await self._converse(connection, socket)
        finally:
            del self._connections[connection]
            connection.close()
            # Closing alone would wait for ever for a client that reads nothing.
            if transport.get_write_buffer_size():
                transport.abort()
        return socket

    async def drain(self) -> None:
        """Answer the events in flight, then say goodbye to every client."""

        async def dismiss(connection: Connection, socket: _Socket) -> None:
            await connection.publishing.settle()
            connection.outbox.flush()
            await socket.close(code=WSCloseCode.GOING_AWAY, message=b"the server is stopping")

        self._is_draining = True
        with suppress(TimeoutError):
            async with asyncio.timeout(_GOODBYE_SECONDS):
                await asyncio.gather(*(dismiss(*both) for both in self._connections.items()))

    async def _converse(self, connection: Connection, socket: _Socket) -> None:
        handled = 0
        async for message in socket:
            if message.type in (WSMsgType.TEXT, WSMsgType.BINARY) and not self._is_draining:
                await connection.receive(message.data)
            handled += 1
            if handled % _WORK_PER_TURN == 0:
                await asyncio.sleep(0)

    async def broadcast(self, events: Iterable[Event]) -> None:
        """Pass newly served events to the subscriptions that they match."""
        if not self._live:
            return
        work = 0
        for event in events:
            if subscriptions := self._live.matching(event):
                json = event.to_json()
                for subscription in subscriptions:
                    subscription.deliver(event.id, json)
                work += len(subscriptions) * len(json) // _BYTES_PER_WORK
            work += 1
            if work >= _WORK_PER_TURN:
                work = 0
                await asyncio.sleep(0)

    def cut_off_everybody(self) -> None:
        """For when live events were missed. A client that reconnects asks for them again."""
        log.warning("live events came faster than they could be sent; dropping clients")
        for connection in self._connections:
            connection.outbox.cut_off()
