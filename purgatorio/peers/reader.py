"""Asks our own database as we would a relay, off the event loop."""

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

from purgatorio.actors.system import System
from purgatorio.errors import Refused
from purgatorio.nostr.event import Event
from purgatorio.nostr.filter import Filter
from purgatorio.nostr.negentropy import Items
from purgatorio.peers.agenda import Agenda
from purgatorio.peers.topics import Topic, filters_for_storage
from purgatorio.settings import KIB
from purgatorio.store import queries

R = TypeVar("R")

_MAX_ITEMS = 500_000
_BYTES_PER_TURN = 256 * KIB


class Reader:
    """One question at a time, so that many peers cannot take many threads."""

    def __init__(self, database: sqlite3.Connection, thread: ThreadPoolExecutor) -> None:
        self._database, self._thread = database, thread

    async def read(self, query: Callable[..., R], *arguments: object) -> R:
        return await asyncio.wrap_future(self._thread.submit(query, self._database, *arguments))

    async def items(self, wanted: Filter) -> Items:
        now = int(time.time())
        return await self.read(lambda base: Items(queries.items(base, wanted, now, _MAX_ITEMS)))

    async def events(self, topics: Iterable[Topic]) -> AsyncIterator[Event]:
        """The oldest first. Only a few are in memory at a time."""
        batches = _batches_about(self._database, topics)
        while (batch := await self.read(lambda _: next(batches, None))) is not None:
            for event in batch:
                yield event

    async def fill(self, agenda: Agenda) -> None:
        """Add what is stored about its new topics, and so on, breadth first."""
        while topics := agenda.take_unread():
            async for event in self.events(topics):
                agenda.add(event)


@asynccontextmanager
async def reader_of(system: System) -> AsyncIterator[Reader]:
    with system.reading() as database:
        thread = ThreadPoolExecutor(1, thread_name_prefix="sync-reader")
        try:
            yield Reader(database, thread)
        finally:
            thread.shutdown(wait=False, cancel_futures=True)
            database.interrupt()
            thread.shutdown()


def _batches_about(database: sqlite3.Connection, topics: Iterable[Topic]) -> Iterator[list[Event]]:
    matches = queries.find(database, filters_for_storage(topics), time.time(), _MAX_ITEMS)
    for some in queries.batches(matches[::-1], _BYTES_PER_TURN):
        events = []
        for json in queries.load(database, some):
            with suppress(Refused):  # A damaged row is for `verify`.
                events.append(Event.from_json(json))
        yield events
