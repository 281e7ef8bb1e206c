"""Clients' REQ, COUNT and NEG frames, and the threads that read the database for them."""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Protocol, TypeVar

import msgspec

from purgatorio.actors.system import System
from purgatorio.cancel import Cancel
from purgatorio.errors import Refused
from purgatorio.nostr.event import EventId
from purgatorio.nostr.filter import Filter, FilterIndex
from purgatorio.nostr.negentropy import BadMessage, Items, from_hex, respond
from purgatorio.server.relay.outbox import MAX_UNREAD_BYTES, Outbox
from purgatorio.settings import MIB, Settings
from purgatorio.store import queries
from purgatorio.store.database import StoreError
from purgatorio.web.clients import Turns

R = TypeVar("R")

QUERY_SECONDS = 5.0
IDLE_SECONDS = 60.0
"""After this long without a message, a reconciliation is closed."""

_THREADS = 4
_STEPS_PER_CHECK = 200_000

MAX_VALUES_PER_CONNECTION = 150_000
"""ngit names every issue of a repository in each of five filters."""

_BATCH_BYTES = MIB
"""Large results are read as the client takes them, never all at once."""
_MAX_EARLY_BYTES = MAX_UNREAD_BYTES - 2 * _BATCH_BYTES
"""Live events that were kept back are sent right after the last batch, so both must fit."""


class RunQuery(Protocol):
    """`Readers.run` on behalf of one client."""

    async def __call__(self, query: Callable[[sqlite3.Connection], R]) -> R: ...


class Readers:
    """Runs queries off the event loop, each within a time limit."""

    def __init__(self, system: System, seconds: float = QUERY_SECONDS) -> None:
        self._system = system
        self._seconds = seconds
        self._closing = Cancel()
        self._threads = ThreadPoolExecutor(_THREADS, "reader")
        self._turns = Turns(_THREADS - 1)

    async def run(self, address: str, query: Callable[[sqlite3.Connection], R]) -> R:
        """Raises `Refused` if the query fails or takes too long."""
        async with self._turns.of(address):
            return await asyncio.get_running_loop().run_in_executor(self._threads, self._run, query)

    def close(self) -> None:
        self._closing.cancel()
        self._threads.shutdown(cancel_futures=True)

    def _run(self, query: Callable[[sqlite3.Connection], R]) -> R:
        deadline = time.monotonic() + self._seconds

        def is_over() -> bool:
            return self._closing.cancelled or time.monotonic() > deadline

        try:
            with self._system.reading() as database:
                database.set_progress_handler(is_over, _STEPS_PER_CHECK)
                answer = query(database)
                database.set_progress_handler(None, 0)
                return answer
        except (sqlite3.Error, StoreError) as error:
            if time.monotonic() > deadline:
                limit = f"{self._seconds:g} seconds"
                raise Refused(f"error: the query took more than {limit}; narrow it") from None
            raise Refused(f"error: could not read the events: {error}") from None


class LiveQuery:
    """An open subscription. Live events are kept back until the stored ones have been sent."""

    def __init__(self, name: str, size: int, outbox: Outbox) -> None:
        self.size = size
        self.opening = b'["EVENT",%b,' % msgspec.json.encode(name)
        self._outbox = outbox
        self._early: dict[EventId, bytes] | None = {}
        self._early_bytes = 0

    def deliver(self, event_id: EventId, json: bytes) -> None:
        if self._early is None:
            self._outbox.send_events(self.opening, (json,))
        elif self._early_bytes > _MAX_EARLY_BYTES:
            self._outbox.cut_off()
        else:
            self._early[event_id] = json
            self._early_bytes += len(json)

    def go_live(self, sent: Sequence[queries.Match]) -> None:
        early, self._early = self._early, None
        if early:
            for _, event_id, _, _ in sent:
                early.pop(event_id, None)
            self._outbox.send_events(self.opening, early.values())


class Subscriptions:
    """Those of one connection."""

    def __init__(
        self, settings: Settings, live: FilterIndex[LiveQuery], read: RunQuery, outbox: Outbox
    ) -> None:
        self._settings = settings
        self._live = live
        self._read = read
        self._outbox = outbox
        self._open: dict[str, LiveQuery] = {}

    async def open(self, name: str, filters: Sequence[Filter]) -> None:
        self.close(name)
        subscription = LiveQuery(name, sum(one.weight for one in filters), self._outbox)
        if len(self._open) >= (limit := self._settings.max_subscriptions):
            raise Refused(f"blocked: {limit} subscriptions are open already (max-subscriptions)")
        values = sum(one.size for one in (subscription, *self._open.values()))
        if values > (limit := MAX_VALUES_PER_CONNECTION):
            raise Refused(f"blocked: too many values in your subscriptions; {limit} at most")
        # Listening starts before the query, so that no event falls between the two.
        self._open[name] = subscription
        self._live.add(subscription, filters)
        sent = await self._send_stored(subscription, [one for one in filters if one.limit != 0])
        self._outbox.send("EOSE", name)
        subscription.go_live(sent)
        await self._outbox.drain()

    def close(self, name: str) -> None:
        if subscription := self._open.pop(name, None):
            self._live.remove(subscription)

    def close_all(self) -> None:
        for name in list(self._open):
            self.close(name)

    async def _send_stored(
        self, subscription: LiveQuery, filters: Sequence[Filter]
    ) -> list[queries.Match]:
        if not filters:
            return []
        # ngit asks for a repository's state and all its comments at once, and fails on too many.
        most = self._settings.max_results
        total = max(most, self._settings.max_request_results)

        def begin(database: sqlite3.Connection) -> tuple[list[queries.Match], list[bytes]]:
            matches = queries.find(database, filters, time.time(), most, total)
            return matches, queries.load(database, next(queries.batches(matches, _BATCH_BYTES), []))

        matches, events = await self._read(begin)
        self._outbox.send_events(subscription.opening, events)
        for batch in list(queries.batches(matches, _BATCH_BYTES))[1:]:
            await self._outbox.drain()
            events = await self._read(partial(queries.load, matches=batch))
            self._outbox.send_events(subscription.opening, events)
        return matches


class Reconciliations:
    """The responder's side of NIP-77, for one connection. Its methods raise `Refused`."""

    def __init__(self, settings: Settings, read: RunQuery, idle: float = IDLE_SECONDS) -> None:
        self._settings = settings
        self._read = read
        self._idle = idle
        self._open: dict[str, tuple[Items, asyncio.TimerHandle]] = {}

    async def open(self, name: str, wanted: Filter, message: object) -> str:
        """Return the reply."""
        self.close(name)
        if len(self._open) >= (limit := self._settings.max_negentropy_exchanges):
            raise Refused(
                f"blocked: {limit} reconciliations are open already (max-negentropy-exchanges)"
            )
        most = self._settings.max_negentropy_items
        room = most - sum(len(items) for items, _ in self._open.values())
        query = partial(queries.items, filter=wanted, wall=time.time(), limit=room + 1)
        if len(found := await self._read(query)) > room:
            raise Refused(f"blocked: over {most} items to reconcile (max-negentropy-items)")
        return await self._reply(name, await asyncio.to_thread(Items, found), message)

    async def go_on(self, name: str, message: object) -> str:
        """Return the reply."""
        if name not in self._open:
            raise Refused("closed: no such reconciliation is open; it may have been idle")
        items, _ = self._open[name]
        self.close(name)
        return await self._reply(name, items, message)

    def close(self, name: str) -> None:
        if name in self._open:
            _, expiry = self._open.pop(name)
            expiry.cancel()

    def close_all(self) -> None:
        for name in list(self._open):
            self.close(name)

    async def _reply(self, name: str, items: Items, message: object) -> str:
        try:
            reply = await asyncio.to_thread(respond, items, from_hex(message))
        except BadMessage as error:
            raise Refused(f"invalid: {error}") from None
        expiry = asyncio.get_running_loop().call_later(self._idle, self.close, name)
        self._open[name] = items, expiry
        return reply.hex()
