"""What sync reads from the database, off the event loop."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from purgatorio.errors import Refused
from purgatorio.nostr.event import Event, EventId
from purgatorio.nostr.filter import Filter
from purgatorio.nostr.negentropy import Items
from purgatorio.peers.topics import Topic, filters_for_storage
from purgatorio.settings import KIB
from purgatorio.store import lookups, queries
from purgatorio.store.database import open_for_reading

R = TypeVar("R")

_MAX_ITEMS = 500_000
_BYTES_PER_TURN = 256 * KIB


class Reader:
    """One thread with one connection."""

    def __init__(self, path: Path) -> None:
        self._database = open_for_reading(path)
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="sync-reader")

    async def close(self) -> None:
        self._database.interrupt()
        await self._run(self._database.close)
        self._thread.shutdown()

    async def read(self, query: Callable[..., R], *arguments: object) -> R:
        return await self._run(lambda: query(self._database, *arguments))

    async def items(self, wanted: Filter) -> Items:
        def read() -> Items:
            return Items(queries.items(self._database, wanted, int(time.time()), _MAX_ITEMS))

        return await self._run(read)

    async def known(self, ids: Collection[EventId]) -> tuple[set[EventId], dict[EventId, Event]]:
        """Which of these are served, and the events among them that are held."""

        def read() -> tuple[set[EventId], dict[EventId, Event]]:
            # Held first: an event that is released in between then shows up in both, not neither.
            held = lookups.held_events(self._database, ids)
            served = lookups.served_among(self._database, ids)
            return served, {one.id: one for one in held}

        return await self._run(read)

    async def served(self, ids: Collection[EventId]) -> list[Event]:
        return await self._run(lambda: lookups.served_events(self._database, ids))

    async def cut_off(self, limit: int) -> list[EventId]:
        return await self._run(lambda: lookups.cut_off(self._database, limit))

    async def walk(self, topics: list[Topic], add: Callable[[Event], list[Topic]]) -> None:
        """Ask our own database as we would a relay, and again about the topics that `add` returns.

        Events come breadth first, then oldest first. Only a few are in memory at a time.
        """
        while topics:
            batches, topics = await self._run(partial(self._answers, topics)), []
            while batches:
                for event in await self._run(partial(self._load, batches.popleft())):
                    topics += add(event)

    def _answers(self, topics: list[Topic]) -> deque[Sequence[queries.Match]]:
        matches = queries.find(self._database, filters_for_storage(topics), time.time(), _MAX_ITEMS)
        return deque(queries.batches(matches[::-1], _BYTES_PER_TURN))

    def _load(self, matches: Sequence[queries.Match]) -> list[Event]:
        events = []
        for json in queries.load(self._database, matches):
            with suppress(Refused):  # A damaged row is for `verify`.
                events.append(Event.from_json(json))
        return events

    async def _run(self, read: Callable[[], R]) -> R:
        return await asyncio.get_running_loop().run_in_executor(self._thread, read)
